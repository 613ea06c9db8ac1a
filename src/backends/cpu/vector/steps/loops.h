/* The loops that make a step of a formula. A formula takes and gives whole vectors, whose lanes may have any type. */
#ifndef KEEL_BACKENDS_CPU_VECTOR_STEPS_LOOPS_H
#define KEEL_BACKENDS_CPU_VECTOR_STEPS_LOOPS_H

#include "backends/cpu/vector/elements.h"
#include "backends/cpu/vector/steps.h"

_Static_assert(VF32_LANES <= MAX_LANES && VECTOR_BYTES <= MAX_VECTOR_BYTES, "buffers would be too small");

typedef struct step_operand {
    const char *data;
    int64_t mask;
} step_operand;

static KEEL_INLINE step_operand operand_of(const step *s, int index, char *const *bases) {
    step_place place = s->operands[index];
    return (step_operand){bases[place.base] + place.offset, place.index_mask};
}

static KEEL_INLINE char *result_of(const step *s, char *const *bases) {
    return bases[s->result.base] + s->result.offset;
}

static KEEL_INLINE const void *address_in(step_operand x, int64_t offset) { return x.data + (offset & x.mask); }
static KEEL_INLINE vi64 vector_in(step_operand x, int64_t offset) { return vi64_load(address_in(x, offset)); }

/* Defines a step whose operands and result have elements of one size. `expression` is of the vectors a, b and c, of
 * that type, and leaves out those that the step lacks. */
#define DEFINE_STEP(name, type, operand_count, expression)                                        \
    static bool name(const step *s, char *const *bases, int64_t count) {                          \
        step_operand x = operand_of(s, 0, bases), y = operand_of(s, (operand_count) > 1, bases);  \
        step_operand z = operand_of(s, (operand_count) > 2 ? 2 : 0, bases);                       \
        char *result = result_of(s, bases);                                                       \
        for (int64_t i = 0, end = count * s->element_size; i < end; i += VECTOR_BYTES) {          \
            type a = (type)vector_in(x, i), b = (type)vector_in(y, i), c = (type)vector_in(z, i); \
            (void)b, (void)c;                                                                     \
            vi64_store(result + i, (vi64)(expression));                                           \
        }                                                                                         \
        return true;                                                                              \
    }

/* Gives a mask with lanes of the operands' size. */
typedef vi64 (*vector_comparison)(vi64 a, vi64 b);

/* The loop of a step that compares elements of `size` bytes. */
static KEEL_INLINE bool compare_blocks(vector_comparison compare, int64_t size, const step *s, char *const *bases,
                                       int64_t count) {
    step_operand a = operand_of(s, 0, bases), b = operand_of(s, 1, bases);
    char *result = result_of(s, bases);
    for (int64_t i = 0; i < count; i += size == 1 ? VECTOR_BYTES : VF32_LANES) {
        vi64 mask = compare(vector_in(a, i * size), vector_in(b, i * size));
        if (size == 1) {
            vi64_store(result + i, mask & 0x0101010101010101);
        } else if (size == 4) {
            vi32_store_bytes(result + i, vi32_shift_right_logical((vi32)mask, 31));
        } else {
            vi64 high = compare(vector_in(a, i * size + VECTOR_BYTES), vector_in(b, i * size + VECTOR_BYTES));
            vi32_store_bytes(result + i, vi32_shift_right_logical(vi32_from_pair(mask, high), 31));
        }
    }
    return true;
}

#define DEFINE_COMPARISON(name, type, relation)                                                      \
    static KEEL_INLINE vi64 name##_mask(vi64 a, vi64 b) { return (vi64)((type)a relation(type) b); } \
    static bool name(const step *s, char *const *bases, int64_t count) {                             \
        return compare_blocks(name##_mask, sizeof((type){0}[0]), s, bases, count);                   \
    }

#endif
