#include "backends/cpu/movement/resample_bytes.h"

#include "backends/cpu/simd/bytes.h"
#include "backends/cpu/simd/dot.h"

#if HAS_BYTE_SHUFFLE

/* Each block of a vector works on a row of its own, with a channel in each word. */
#define VECTORS 4
#define ROWS (VECTORS * VECTOR_BLOCKS)

/* The lanes that put two pixels, from pixel `first` of a block on, into the halves of each word. */
static vi32 pairing(int64_t channels, int first) {
    uint8_t lanes[SHUFFLE_BYTES];
    memset(lanes, BYTE_NONE, sizeof lanes);
    for (int i = 0; i < 2 * channels; i++) lanes[2 * i] = (uint8_t)((first + i % 2) * channels + i / 2);
    return blocks_load(lanes, 0);
}

static void across(uint8_t *to, const uint8_t *from, int64_t from_row, const paired_taps *given) {
    paired_taps taps = *given;
    int64_t to_row = taps.outputs * taps.channels;
    vi32 early = pairing(taps.channels, 0), late = pairing(taps.channels, 2);
    for (int64_t at = 0; at < to_row; at += taps.channels, taps.records += taps.record_words) {
        const uint8_t *pixels = from + taps.records[RECORD_OFFSET];
        const int32_t *weights = taps.records + RECORD_WEIGHTS;
        int32_t pairs = taps.records[RECORD_PAIRS];
        vi32 sums[VECTORS];
        KEEL_UNROLL
        for (int v = 0; v < VECTORS; v++) sums[v] = vi32_splat(1 << (taps.fraction_bits - 1));
        for (; pairs >= 2; pairs -= 2, weights += 2, pixels += 4 * taps.channels) {
            KEEL_UNROLL
            for (int v = 0; v < VECTORS; v++) {
                vi32 x = blocks_load(pixels + v * from_row, VECTORS * from_row);
                sums[v] = vi32_dot2(sums[v], blocks_shuffle(x, early), vi32_splat(weights[0]));
                sums[v] = vi32_dot2(sums[v], blocks_shuffle(x, late), vi32_splat(weights[1]));
            }
        }
        KEEL_UNROLL
        for (int v = 0; v < VECTORS; v++) {
            if (pairs > 0) {
                vi32 x = blocks_load(pixels + v * from_row, VECTORS * from_row);
                sums[v] = vi32_dot2(sums[v], blocks_shuffle(x, early), vi32_splat(weights[0]));
            }
            sums[v] = vi32_shift_right(sums[v], taps.fraction_bits);
        }

        /* A whole word is stored where the next pixel will overwrite the rest of it. */
        int32_t results[ROWS];
        vi32_store(results, blocks_pack(sums[0], sums[1], sums[2], sums[3]));
        if (at + MAX_PAIRED_CHANNELS <= to_row) {
            KEEL_UNROLL
            for (int row = 0; row < ROWS; row++) memcpy(to + row * to_row + at, results + row, sizeof *results);
        } else {
            for (int row = 0; row < ROWS; row++) memcpy(to + row * to_row + at, results + row, (size_t)taps.channels);
        }
    }
}

const byte_loops ISA_NAME(byte_table) = {ROWS, across};
#else
const byte_loops ISA_NAME(byte_table) = {1, NULL};
#endif
