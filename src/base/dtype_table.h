/* The dtypes, one to a row. Nothing else lists them, and neither this order nor that of their numbers means anything.
 *
 * A new dtype needs an enumerator in keel.h and a row here. Moving its elements then works. To compute with them, give
 * it a case in scalar_load, scalar_store and scalar_cast, and in the reference kernels' block.c. */
#ifndef KEEL_BASE_DTYPE_TABLE_H
#define KEEL_BASE_DTYPE_TABLE_H

#include "keel.h"

/* Code tests for a kind by name and never by order, so a new kind is not mistaken for one of these. */
typedef enum dtype_kind {
    DTYPE_UNKNOWN,
    DTYPE_BOOLEAN,
    DTYPE_UNSIGNED,
    DTYPE_SIGNED,
    DTYPE_FLOAT,
    DTYPE_COMPLEX
} dtype_kind;

typedef struct dtype_row {
    dtype_kind kind;
    const char *name; /* PyTorch's, by which the Python package finds the dtype in NumPy and torch */
    size_t size;
    keel_dtype promotes_to; /* the next in torch.promote_types' order, within its kind or among integers; 0 if none */

    int pt2;                 /* ScalarType in the export schema */
    int c10;                 /* c10::ScalarType, by which TorchScript's code names it */
    const char *torch_class; /* "Half" for a pickle's torch.HalfStorage; NULL where a pickle names the dtype itself */
    const char *npy;         /* a `descr` without its byte order. "V2" is what ml_dtypes' bfloat16 is saved as */
    int dlpack;              /* DLDataTypeCode */

    /* No back end sees a complex dtype, so those have none of these. */
    int pjrt; /* PJRT_Buffer_Type */
    const char *stablehlo;
    const char *cuda; /* the type in generated kernels */
} dtype_row;

/* X(enumerator, the fields of its dtype_row) */
// clang-format off
#define DTYPES(X) \
  X(KEEL_BOOL,     DTYPE_BOOLEAN,  "bool",     1, 0,            12, 11, "Bool",     "b1", 6, 1,  "i1",   "bool") \
  X(KEEL_UINT8,    DTYPE_UNSIGNED, "uint8",    1, KEEL_INT16,   1,  0,  "Byte",     "u1", 1, 6,  "ui8",  "unsigned char") \
  X(KEEL_UINT16,   DTYPE_UNSIGNED, "uint16",   2, 0,            28, 27, NULL,       "u2", 1, 7,  "ui16", "unsigned short") \
  X(KEEL_UINT32,   DTYPE_UNSIGNED, "uint32",   4, 0,            34, 28, NULL,       "u4", 1, 8,  "ui32", "unsigned") \
  X(KEEL_UINT64,   DTYPE_UNSIGNED, "uint64",   8, 0,            35, 29, NULL,       "u8", 1, 9,  "ui64", "u64") \
  X(KEEL_INT8,     DTYPE_SIGNED,   "int8",     1, KEEL_INT16,   2,  1,  "Char",     "i1", 0, 2,  "i8",   "signed char") \
  X(KEEL_INT16,    DTYPE_SIGNED,   "int16",    2, KEEL_INT32,   3,  2,  "Short",    "i2", 0, 3,  "i16",  "short") \
  X(KEEL_INT32,    DTYPE_SIGNED,   "int32",    4, KEEL_INT64,   4,  3,  "Int",      "i4", 0, 4,  "i32",  "int") \
  X(KEEL_INT64,    DTYPE_SIGNED,   "int64",    8, 0,            5,  4,  "Long",     "i8", 0, 5,  "i64",  "i64") \
  X(KEEL_FLOAT16,  DTYPE_FLOAT,    "float16",  2, KEEL_FLOAT32, 6,  5,  "Half",     "f2", 2, 10, "f16",  "float16") \
  X(KEEL_BFLOAT16, DTYPE_FLOAT,    "bfloat16", 2, KEEL_FLOAT32, 13, 15, "BFloat16", "V2", 4, 13, "bf16", "bfloat16") \
  X(KEEL_FLOAT32,  DTYPE_FLOAT,    "float32",  4, KEEL_FLOAT64, 7,  6,  "Float",    "f4", 2, 11, "f32",  "float") \
  X(KEEL_FLOAT64,  DTYPE_FLOAT,    "float64",  8, 0,            8,  7,  "Double",   "f8", 2, 12, "f64",  "double") \
  X(KEEL_COMPLEX64,  DTYPE_COMPLEX, "complex64",  8,  KEEL_COMPLEX128, 10, 9,  "ComplexFloat",  "c8",  5, 0, NULL, NULL) \
  X(KEEL_COMPLEX128, DTYPE_COMPLEX, "complex128", 16, 0,               11, 10, "ComplexDouble", "c16", 5, 0, NULL, NULL)
// clang-format on

/* One more than the greatest keel_dtype, since their numbers leave no gap. */
#define DTYPE_PLACE(dtype, ...) PLACE_OF_##dtype,
enum { PLACE_OF_KEEL_NO_DTYPE, DTYPES(DTYPE_PLACE) DTYPE_COUNT };
#undef DTYPE_PLACE

/* An invalid dtype gets a row with the name "unknown" and a size of 0. */
const dtype_row *dtype_row_of(keel_dtype t);

/* Goes through every dtype. */
#define FOR_EACH_DTYPE(t) for (keel_dtype t = (keel_dtype)1; (int)(t) < DTYPE_COUNT; (t)++)

#endif
