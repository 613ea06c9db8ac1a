/* NumPy's .npy files, and the .npz archives of them, for programs written on keel.h. Safe from any thread.
 * An allocator is as in keel_load_options, and may be NULL. */
#ifndef KEEL_ARRAYS_NPY_H
#define KEEL_ARRAYS_NPY_H

#include "keel.h"

typedef struct npy_array {
    const char *name; /* in an archive, without ".npy"; NULL for a file of one array */
    keel_tensor tensor;
} npy_array;

typedef struct npy_file {
    const npy_array *arrays;
    size_t count;
} npy_file;

/* Reads a .npy or a .npz file, told apart by content, in any version, byte order and memory order. The arrays are
 * aligned and in the host's byte order, with strides if the file is in Fortran order.
 * If `name` is not NULL, only the array of that name is read, or the file's only one, and KEEL_ERROR_INPUT says that
 * there is none. ml_dtypes' two-byte void is read as bfloat16. A dtype that Keel lacks is KEEL_ERROR_UNSUPPORTED, and
 * damage is KEEL_ERROR_FORMAT. Nothing in the file is run. On success the caller owns `*out`; on failure it is NULL. */
keel_status npy_read(const void *bytes, size_t size, const char *name, const keel_allocator *allocator, npy_file **out,
                     keel_error *err);

/* The same, from a file or a pipe. Errors name the path. */
keel_status npy_read_path(const char *path, const char *name, npy_file **out, keel_error *err);

/* NULL is ignored. */
void npy_free(npy_file *file);

/* An output stream. `write` gets each piece of the file in turn, and must keep track of its own failures. */
typedef struct npy_stream {
    void (*write)(void *context, const void *bytes, size_t size);
    void *context;
} npy_stream;

/* Tensors must be dense and row-major. NumPy has no bfloat16, so that is written as float32. */
void npy_write(const keel_tensor *tensor, const npy_stream *stream);

/* Writes a .npz archive without compression. Fails, before it writes anything, if a name is too long or memory runs
 * out. */
keel_status npy_write_archive(const npy_array *arrays, size_t count, const keel_allocator *allocator,
                              const npy_stream *stream, keel_error *err);

#endif
