/* IR_RESAMPLE across rows of bytes whose pixels have two to four channels, as decoded images do. The channels of two
 * neighbouring pixels are shuffled into pairs of 16-bit integers, which one instruction weighs and adds. */
#ifndef KEEL_BACKENDS_CPU_MOVEMENT_RESAMPLE_BYTES_H
#define KEEL_BACKENDS_CPU_MOVEMENT_RESAMPLE_BYTES_H

#include "backends/cpu/movement/resample.h"
#include "backends/cpu/simd/shuffle_lanes.h"

#define MAX_PAIRED_CHANNELS 4

/* The taps in the form that the loop reads. Each output has a record of `record_words` words: the offset of its first
 * pixel in a row, its number of pairs of pixels, and then two 16-bit weights for each pair. */
typedef struct paired_taps {
    const int32_t *records;
    int64_t record_words, channels, outputs;
    int fraction_bits;
} paired_taps;

enum { RECORD_OFFSET, RECORD_PAIRS, RECORD_WEIGHTS };

static inline int64_t paired_record_words(int64_t taps) { return RECORD_WEIGHTS + (taps + 1) / 2; }

/* Fills in `records`, which has room for every output. False if the weights need more than 16 bits. */
bool pair_taps(const axis_taps *axis, int64_t channels, int32_t *records, paired_taps *out);

typedef struct byte_loops {
    int64_t rows; /* the number of rows that `across` takes; it divides 16 */

    /* Writes whole rows. It may read up to SHUFFLE_BYTES past the end of the last. NULL if the instruction set cannot
     * shuffle bytes. */
    void (*across)(uint8_t *to, const uint8_t *from, int64_t from_row, const paired_taps *taps);
} byte_loops;

ISA_DECLARE(byte_loops, byte_table);

#endif
