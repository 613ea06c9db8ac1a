/* Attention that stores no scores, for what cuDNN does not take. A block has a tile of queries and goes through the
 * keys 64 at a time, with a running maximum and sum for each query. */
#include <inttypes.h>
#include <math.h>

#include "backends/cuda/source/kernel.h"

/* A block is SIDE by SIDE threads. */
#define SIDE 16
#define BLOCKS_TO_FILL_A_GPU 256

/* Each thread has R rows of a tile and every sixteenth of its columns. Both products pass their operands through shared
 * memory in slabs that are 32 deep, with one more pack in each row to spread the rows over the banks. */
// clang-format off
const char kernel_attention_source[] =
    "#define EACH(i, count) UNROLLED for (int i = 0; i < count; i++)\n"
    KERNEL_SOURCE(
    template <class T> using slab_row = pack<T, 4>[9];
    template <class T> T &slab_at(slab_row<T> *slab, int row, int depth) { return slab[row][depth / 4].at[depth % 4]; }
    template <class T, int R, int C> void add_slab_product(T (&sums)[R][C], slab_row<T> *left, slab_row<T> *right) {
        EACH(d, 8) {
            pack<T, 4> rows[R];
            EACH(r, R) rows[r] = left[threadIdx.x / 16 * R + r][d];
            EACH(c, C) {
                pack<T, 4> column = right[threadIdx.x % 16 + 16 * c][d];
                EACH(r, R) EACH(n, 4) sums[r][c] = fma(rows[r].at[n], column.at[n], sums[r][c]);
            }
        }
    }

    template <class T, int R, int C, class Query, class Key, class Value, class Score, class Store>
    void attend(i64 keys, i64 depth, Query query, Key key, Value value, Score score, Store store) {
        __shared__ slab_row<T> left[2][16 * R], right[C > 4 ? 16 * C : 64];
        const int first_row = threadIdx.x / 16 * R, column = threadIdx.x % 16;
        const T lowest = -__uint_as_float(0x7F800000);
        T top[R], total[R] = {}, results[R][C] = {};
        EACH(r, R) top[r] = lowest;
        for (i64 first_key = 0; first_key < keys; first_key += 64) {
            T scores[R][4] = {};
            for (i64 first = 0; first < depth; first += 32) {
                const int row = threadIdx.x / 32, d = threadIdx.x % 32;
                __syncthreads();
                EACH(i, 2 * R) slab_at(left[0], row + 8 * i, d) = query(row + 8 * i, first + d);
                EACH(i, 8) slab_at(right, row + 8 * i, d) = key(first_key + row + 8 * i, first + d);
                __syncthreads();
                add_slab_product(scores, left[0], right);
            }
            __syncthreads();
            EACH(r, R) {
                T highest = top[r];
                EACH(c, 4) {
                    scores[r][c] = score(first_row + r, first_key + column + 16 * c, scores[r][c], lowest);
                    highest = larger(highest, scores[r][c]);
                }
                highest = across_team<16>(highest, [](T x, T y) { return larger(x, y); });
                T origin = highest == lowest ? 0 : highest, decay = exp(top[r] - origin);
                top[r] = highest;
                total[r] *= decay;
                EACH(c, C) results[r][c] *= decay;
                EACH(c, 4) total[r] += slab_at(left[c / 2], first_row + r, column + c % 2 * 16) = exp(scores[r][c] - origin);
            }
            for (int half = 0; half < 2; half++) {
                if (half > 0) __syncthreads();
                EACH(c, C) EACH(i, 2) {
                    const int d = threadIdx.x / 16 + 16 * i;
                    slab_at(right, column + 16 * c, d) = value(first_key + 32 * half + d, column + 16 * c);
                }
                __syncthreads();
                add_slab_product(results, left[half], right);
            }
        }
        EACH(r, R) {
            T sum = across_team<16>(total[r], [](T x, T y) { return x + y; });
            EACH(c, C) store(first_row + r, column + 16 * c, sum == 0 ? 0 : results[r][c] / sum);
        }
    });
// clang-format on

/* Declares `name(head, row, column)`, where `head` counts over the first two axes. */
static void bind_matrices(kernel *k, const char *name, const cuda_placement *p) {
    cuda_placement starts = *p;
    starts.layout.shape.rank = 2;
    k->is_large |= layout_span(&p->layout) > INT32_MAX;
    text_printf(&k->body, "    auto %s = [&](place head, place row, place column) -> auto & {\n", name);
    kernel_bind(k, "starts", &starts);
    text_printf(&k->body, "        return (&starts(head))[row * %" PRId64 "U + column * %" PRId64 "U];\n    };\n",
                p->layout.strides[2], p->layout.strides[3]);
}

void kernel_attention(kernel *k, const ir_node *node, const cuda_placement *out, const cuda_placement *inputs) {
    static const char *const names[] = {"q", "k", "v", "mask"};
    const ir_attention_attrs *attrs = node->attrs.attention;
    ir_value mask = node->inputs[3];
    int64_t heads = ir_dim(node, 0) * ir_dim(node, 1), queries = ir_dim(node, 2), breadth = ir_dim(node, 3);

    /* The slabs must fit 48 KiB. A wider head takes several blocks, each of which computes the scores again. */
    int rows = node->dtype == KEEL_FLOAT64 ? 2 : 4, columns = (int)min_i64(ceil_div(breadth, SIDE), 2 * (int64_t)rows);
    int64_t strips = ceil_div(breadth, (int64_t)SIDE * columns);
    while (rows > 1 && (queries <= SIDE * rows / 2 ||
                        heads * strips * ceil_div(queries, (int64_t)SIDE * rows) < BLOCKS_TO_FILL_A_GPU / 2))
        rows /= 2;
    int64_t tiles = ceil_div(queries, (int64_t)SIDE * rows);

    bind_matrices(k, "out", out);
    for (int i = 0; i < (mask ? 4 : 3); i++) bind_matrices(k, names[i], &inputs[i]);
    kernel_each_part(k, &(row_split){heads * strips * tiles, 1, 1, 1, SIDE * SIDE});
    text_printf(
        &k->body,
        "        typedef %s T;\n"
        "        constexpr i64 R = %d, C = %d, L = %" PRId64 ", S = %" PRId64 ", D = %" PRId64 ", E = %" PRId64
        ", tiles = %" PRId64 ", strips = %" PRId64 ";\n"
        "        const place head = item / tiles / strips, group = head / %" PRId64 "U;\n"
        "        const i64 top = (tiles - 1 - item %% tiles) * 16 * R, side = item / tiles %% strips * 16 * C;\n"
        "        const bool is_causal = %d;\n        const T scale = ",
        kernel_type(node->dtype), rows, columns, queries, ir_dim(node->inputs[1], 2), ir_dim(node->inputs[1], 3),
        breadth, tiles, strips, ir_dim(node, 1) / ir_dim(node->inputs[1], 1), attrs->causal != 0);
    kernel_constant(k, node->dtype, (scalar){.f = attrs->scale});
    /* Unscaled scores can overflow, so a scale that shrinks them goes on the queries. */
    bool scales_query = fabs(attrs->scale) < 1;
    text_printf(&k->body,
                ";\n        attend<T, R, C>(is_causal ? smaller(S + 0, top + 16 * R) : S, D,\n"
                "            [&](int r, i64 d) { return top + r < L && d < D ? (T)q(head, top + r, d)%s : 0; },\n"
                "            [&](i64 s, i64 d) { return s < S && d < D ? (T)k(group, s, d) : 0; },\n"
                "            [&](i64 s, int c) { return s < S && side + c < E ? (T)v(group, s, side + c) : 0; },\n"
                "            [&](int r, i64 s, T product, T lowest) {\n"
                "                return top + r >= L || s >= S || (is_causal && s > top + r) ? lowest : product%s%s;\n"
                "            },\n"
                "            [&](int r, int c, T result) { if (top + r < L && side + c < E) out(head, top + r, side + "
                "c) = result; });\n",
                scales_query ? " * scale" : "", scales_query ? "" : " * scale",
                !mask                      ? ""
                : mask->dtype == KEEL_BOOL ? " + (mask(head, top + r, s) ? 0 : lowest)"
                                           : " + (T)mask(head, top + r, s)");
}
