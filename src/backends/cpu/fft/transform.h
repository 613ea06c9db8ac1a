/* One batch of short Fourier transforms, with a line in each lane of a vector.
 *
 * The lines are loaded into a buffer of rows, where row 2j has the real parts of element j and row 2j + 1 the imaginary
 * ones. Stages of butterflies then work in place, by decimation in frequency, and the rows are stored in the order that
 * undoes its shuffle. A real line of even length is taken as half as many complex elements. No line's result depends on
 * another line. A plan is immutable, and its tables hold the kernel's own float type. */
#ifndef KEEL_BACKENDS_CPU_FFT_TRANSFORM_H
#define KEEL_BACKENDS_CPU_FFT_TRANSFORM_H

#include "backends/cpu/simd/isa_table.h"
#include "ir/ir.h"

#define FFT_MAX_LANES 16
#define FFT_MAX_STAGES 12

/* In each block of radix * span elements, butterfly j joins those at j, j + span and so on. */
typedef struct fft_stage {
    int radix;
    int64_t span;
    const void *twiddles; /* for each butterfly, the twiddle factors of its results after the first */
    const void *roots;    /* the roots of unity of order `radix` */
} fft_stage;

typedef struct fft_plan {
    ir_fft_kind kind;
    int64_t length;      /* of the signal */
    int64_t points;      /* the size of the complex transform: the length, or half of it */
    int64_t given, made; /* the elements of a line of the input and of the output */
    double scale;
    int stage_count;
    fft_stage stages[FFT_MAX_STAGES];
    const int32_t *places;    /* the element of the buffer that has each term of a real signal's spectrum */
    const void *half_factors; /* the twiddles that join the spectra of a real signal's even and odd samples */
    const int32_t *rows;      /* the row of the buffer for each float of a line of the output */
} fft_plan;

/* Element j of lane l is at starts[l] + j * stride. Lanes past `count` repeat the last line. */
typedef struct fft_lines {
    int count;
    int64_t stride;
    int64_t starts[FFT_MAX_LANES];
} fft_lines;

typedef struct fft_batch {
    const void *real, *imaginary; /* the second is NULL for a real signal */
    void *output;
    fft_lines real_lines, imaginary_lines, output_lines;
    int64_t part_stride; /* from the output's real parts to its imaginary ones */
} fft_batch;

typedef struct fft_library {
    int lanes;
    /* `buffer` has room for length + 1 elements, and is aligned for vectors. */
    void (*transform)(const fft_plan *plan, const fft_batch *batch, void *buffer);
} fft_library;

ISA_DECLARE(fft_library, fft_float32);
ISA_DECLARE(fft_library, fft_float64);

#endif
