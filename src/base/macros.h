/* Compiler attributes and overflow-checked arithmetic. */
#ifndef KEEL_BASE_MACROS_H
#define KEEL_BASE_MACROS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KEEL_MUST_CHECK __attribute__((warn_unused_result))
#define KEEL_INLINE inline __attribute__((always_inline))

/* KEEL_UNROLL fully unrolls a loop whose count is a constant of at most 32 once its function is inlined. Given a
 * number, Clang would unroll by that much before inlining, and then keep the loop's arrays in memory. */
#ifdef KEEL_SANITIZED
#define KEEL_UNROLL /* an instrumented kernel takes minutes to compile when unrolled */
#elif defined(__clang__)
#define KEEL_UNROLL _Pragma("clang loop unroll(full)")
#else
#define KEEL_UNROLL _Pragma("GCC unroll 32")
#endif

#ifdef __MINGW32__
#define KEEL_PRINTF(format_index) __attribute__((format(gnu_printf, format_index, (format_index) + 1)))
#else
#define KEEL_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The alignment of tensor memory: a cache line, and the widest vector. */
#define TENSOR_ALIGNMENT 64

static inline int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }

/* For a >= 0 and b > 0. */
static inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
static inline size_t align_up(size_t bytes, size_t alignment) { return (bytes + alignment - 1) & ~(alignment - 1); }

/* Each stores the wrapped result, and returns false if it overflowed. */
static inline bool checked_add(int64_t a, int64_t b, int64_t *out) { return !__builtin_add_overflow(a, b, out); }
static inline bool checked_sub(int64_t a, int64_t b, int64_t *out) { return !__builtin_sub_overflow(a, b, out); }
static inline bool checked_mul(int64_t a, int64_t b, int64_t *out) { return !__builtin_mul_overflow(a, b, out); }

#endif
