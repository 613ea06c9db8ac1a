/* The protocol's names for dtypes. */
#ifndef KEEL_CLI_SERVE_DATATYPES_H
#define KEEL_CLI_SERVE_DATATYPES_H

#include "../support.h"

static const struct {
    keel_dtype dtype;
    const char *name;
} datatypes[] = {{KEEL_BOOL, "BOOL"},     {KEEL_UINT8, "UINT8"},  {KEEL_UINT16, "UINT16"}, {KEEL_UINT32, "UINT32"},
                 {KEEL_UINT64, "UINT64"}, {KEEL_INT8, "INT8"},    {KEEL_INT16, "INT16"},   {KEEL_INT32, "INT32"},
                 {KEEL_INT64, "INT64"},   {KEEL_FLOAT16, "FP16"}, {KEEL_BFLOAT16, "BF16"}, {KEEL_FLOAT32, "FP32"},
                 {KEEL_FLOAT64, "FP64"}};

/* NULL for a dtype that the protocol lacks. */
static inline const char *datatype_name(keel_dtype dtype) {
    for (size_t i = 0; i < LENGTH_OF(datatypes); i++) {
        if (datatypes[i].dtype == dtype) return datatypes[i].name;
    }
    return NULL;
}

#endif
