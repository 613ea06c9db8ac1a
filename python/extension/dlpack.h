/* The parts of DLPack 1.x that Keel uses. The layouts are the standard's, and the names are ours. */
#ifndef KEEL_PYTHON_DLPACK_H
#define KEEL_PYTHON_DLPACK_H

#include "base/dtype.h"

/* DLTensor. */
typedef struct dlpack_tensor {
    void *data;
    int32_t device_type, device_index;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;

enum { DLPACK_MAJOR_VERSION = 1 };
enum { DLPACK_CPU = 1, DLPACK_PINNED = 3, DLPACK_EXTENSION = 12 };

enum { DLPACK_IS_READ_ONLY = 1, DLPACK_IS_COPY = 2 };

/* The names of the capsules that hold the next two. */
#define DLPACK_NAME "dltensor"
#define DLPACK_VERSIONED_NAME "dltensor_versioned"

/* DLManagedTensor. */
typedef struct dlpack_unversioned {
    dlpack_tensor tensor;
    void *context;
    void (*deleter)(struct dlpack_unversioned *self);
} dlpack_unversioned;

/* DLManagedTensorVersioned. */
typedef struct dlpack_managed {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dlpack_managed *self);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_managed;

/* DLPackExchangeAPI. Each function returns 0, or sets a Python exception. */
typedef struct dlpack_exchange {
    uint32_t major, minor;
    void *older_version;
    void (*allocate)(void);
    int (*export_object)(void *object, dlpack_managed **out);
    int (*make_object)(dlpack_managed *tensor, void **out);
    int (*view_object)(void *object, dlpack_tensor *out);
} dlpack_exchange;

/* DLPack's type codes, which serve for buffers too. */
enum {
    KIND_UNKNOWN = -1,
    KIND_INT = 0,
    KIND_UINT = 1,
    KIND_FLOAT = 2,
    KIND_BFLOAT = 4,
    KIND_COMPLEX = 5,
    KIND_BOOL = 6
};

/* KEEL_NO_DTYPE if Keel has none such. */
static inline keel_dtype dlpack_find_dtype(int kind, size_t bytes) {
    FOR_EACH_DTYPE (dtype) {
        if (dtype_row_of(dtype)->dlpack == kind && keel_dtype_size(dtype) == bytes) return dtype;
    }
    return KEEL_NO_DTYPE;
}

#endif
