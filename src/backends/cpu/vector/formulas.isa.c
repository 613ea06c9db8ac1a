#include "backends/cpu/vector/formulas.h"

#include "backends/cpu/vector/elementary.h"

typedef struct formula_constants {
    vf32 a, b, c, d;
} formula_constants;

static KEEL_INLINE void apply(vf32 (*f)(vf32, formula_constants), const activation *self, float *block, int64_t rows,
                              int64_t columns, int64_t row_stride) {
    const float *values = ((const formula_activation *)self)->constants;
    formula_constants k = {vf32_splat(values[0]), vf32_splat(values[1]), vf32_splat(values[2]), vf32_splat(values[3])};
    for (int64_t row = 0; row < rows; row++) {
        float *x = block + row * row_stride;
        int64_t i = 0;
        for (; i + VF32_LANES <= columns; i += VF32_LANES) vf32_store(x + i, f(vf32_load(x + i), k));
        if (i < columns) vf32_store_first(x + i, f(vf32_load_first(x + i, columns - i), k), columns - i);
    }
}

static KEEL_INLINE vf32 gelu(vf32 x, formula_constants k) {
    (void)k;
    return vf32_gelu(x);
}

static KEEL_INLINE vf32 silu(vf32 x, formula_constants k) {
    (void)k;
    return vf32_mul(x, vf32_sigmoid(x));
}

static KEEL_INLINE vf32 quick_gelu(vf32 x, formula_constants k) { return vf32_mul(x, vf32_sigmoid(vf32_mul(x, k.a))); }

/* gelu(approximate="tanh"), as it is lowered. */
static KEEL_INLINE vf32 cubic_gelu(vf32 x, formula_constants k) {
    return vf32_mul(x, vf32_sigmoid(vf32_mul(x, vf32_add(vf32_mul(vf32_mul(x, x), k.a), k.b))));
}

/* The tanh GELU as models write it out. Adding k.d, which is 1, hides what a tanh from the cheaper sigmoid loses near
 * 0. */
static KEEL_INLINE vf32 tanh_gelu(vf32 x, formula_constants k) {
    vf32 cubic = vf32_add(x, vf32_mul(vf32_mul(vf32_mul(x, x), x), k.b));
    vf32 tanh = vf32_fma(vf32_sigmoid(vf32_mul(cubic, vf32_add(k.c, k.c))), vf32_splat(2.0f), vf32_splat(-1.0f));
    return vf32_mul(vf32_mul(x, k.a), vf32_add(tanh, k.d));
}

static KEEL_INLINE vf32 hardswish(vf32 x, formula_constants k) {
    return vf32_mul(x, vf32_mul(vf32_clamp(vf32_add(x, k.a), k.b, k.c), k.d));
}

static KEEL_INLINE vf32 leaky_relu(vf32 x, formula_constants k) {
    return vf32_select(vf32_gt(x, k.a), x, vf32_mul(x, k.b));
}

#define X MAP_INPUT
#define K MAP_CONST

/* F(the loop's name, formula, pattern...) */
#define FORMULAS(F)                                                                                                 \
    F(apply_gelu, gelu, MAP_GELU, X)                                                                                \
    F(apply_silu, silu, MAP_MUL, X, MAP_SIGMOID, X)                                                                 \
    F(apply_quick_gelu, quick_gelu, MAP_MUL, X, MAP_SIGMOID, MAP_MUL, X, K)                                         \
    F(apply_cubic_gelu, cubic_gelu, MAP_MUL, X, MAP_SIGMOID, MAP_MUL, X, MAP_ADD, MAP_MUL, MAP_MUL, X, X, K, K)     \
    F(apply_tanh_gelu, tanh_gelu, MAP_MUL, MAP_MUL, X, K, MAP_ADD, MAP_TANH, MAP_MUL, MAP_ADD, X, MAP_MUL, MAP_MUL, \
      MAP_MUL, X, X, X, K, K, FORMULA_ONE)                                                                          \
    F(apply_hardswish, hardswish, MAP_MUL, X, MAP_MUL, MAP_MIN, MAP_MAX, MAP_ADD, X, K, K, K, K)                    \
    F(apply_leaky_relu, leaky_relu, MAP_WHERE, MAP_GT, X, K, X, MAP_MUL, X, K)

#define DEFINE_LOOP(name, f, ...)                                                                               \
    static void name(const activation *self, float *block, int64_t rows, int64_t columns, int64_t row_stride) { \
        apply(f, self, block, rows, columns, row_stride);                                                       \
    }
FORMULAS(DEFINE_LOOP)

#define LIST_ENTRY(name, f, ...) {name, {__VA_ARGS__}},
static const formula list[] = {FORMULAS(LIST_ENTRY){NULL}};

const formula_list ISA_NAME(formulas) = list;
