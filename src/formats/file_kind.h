/* Recognises the files that people mistake for a .pt2. Each function gives static text that says what the file is and
 * what to do next. */
#ifndef KEEL_FORMATS_FILE_KIND_H
#define KEEL_FORMATS_FILE_KIND_H

#include "formats/zip.h"

#define FILE_KIND_HEAD_BYTES 64

/* Identifies a file that did not open as a zip archive, from up to FILE_KIND_HEAD_BYTES at its start. Returns NULL if
 * it is a damaged zip archive. */
const char *file_kind_by_head(const unsigned char *head, size_t size);

/* Identifies a zip archive that has no exported program under its top `folder`. */
const char *file_kind_by_entries(const zip_archive *archive, const char *folder);

#endif
