/* What torch.save writes: a zip archive of one pickle and the storages that it refers to. One thread at a time. */
#ifndef KEEL_FORMATS_TORCH_SAVE_H
#define KEEL_FORMATS_TORCH_SAVE_H

#include "formats/pickle.h"
#include "formats/stored_tensor.h"

/* A zeroed struct counts as closed. */
typedef struct torch_save {
    zip_archive archive;
    const char *storage_folder;
    const pickle *root;
} torch_save;

/* Opens a torch.save archive that is an entry of `outer`, which must outlive it. Close it after a failure too. */
KEEL_MUST_CHECK keel_status torch_save_open(const zip_archive *outer, const zip_entry *entry, torch_save *out,
                                            keel_error *err);

void torch_save_close(torch_save *saved);

/* Describes and checks the tensor or parameter that `value` would rebuild. Any other object, a tensor subclass or a
 * dtype that Keel lacks is KEEL_ERROR_UNSUPPORTED. */
KEEL_MUST_CHECK keel_status torch_save_tensor(const torch_save *saved, const pickle *value, stored_tensor *out,
                                              keel_error *err);

/* A tensor's Python attribute, which for a subclass may be one of the tensors inside it. NULL if there is none. */
const pickle *torch_save_attribute(const pickle *tensor, const char *name);

/* ---- The steps of torch_save_tensor, for an archive of several pickles ---- */

/* The arguments of the _rebuild_tensor behind a plain tensor or parameter, or NULL. */
const pickle *torch_save_tensor_arguments(const pickle *value);

/* Reads the dtype, layout and offset, and checks none of the sizes. `codes` is the dtype of a quantised tensor's
 * elements, or KEEL_NO_DTYPE for any other. */
KEEL_MUST_CHECK keel_status torch_save_describe(const pickle *arguments, keel_dtype codes, stored_tensor *out,
                                                keel_error *err);

/* Finds the storage of a tensor that has been described, and checks the tensor against it. */
KEEL_MUST_CHECK keel_status torch_save_locate(const zip_archive *archive, const char *storage_folder,
                                              const pickle *arguments, stored_tensor *tensor, keel_error *err);

#endif
