/* Prints the median milliseconds to plan a model for a new shape. The last axis of each input must be dynamic. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"

enum { MAX_INPUTS = 8, SHAPES = 31 };

static int compare(const void *a, const void *b) {
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

/* The first plan also arranges the weights, so it is left out. */
static keel_status time_plans(keel_model *model, int64_t nanoseconds[SHAPES], keel_error *error) {
    keel_tensor inputs[MAX_INPUTS];
    size_t count = min_size(keel_model_input_count(model), MAX_INPUTS);
    KEEL_TRY(keel_model_example_inputs(model, inputs, count, error));
    KEEL_TRY(keel_model_prepare(model, inputs, count, NULL, 0, error));
    for (int shape = 0; shape < SHAPES; shape++) {
        for (size_t i = 0; i < count; i++) inputs[i].shape[inputs[i].rank - 1]++;
        int64_t begin = system_nanoseconds();
        KEEL_TRY(keel_model_prepare(model, inputs, count, NULL, 0, error));
        nanoseconds[shape] = system_nanoseconds() - begin;
    }
    return KEEL_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: planning MODEL\n");
        return 2;
    }
    keel_error error;
    keel_model *model;
    int64_t nanoseconds[SHAPES];
    keel_status status = keel_model_load(argv[1], NULL, &model, &error);
    if (status == KEEL_OK) status = time_plans(model, nanoseconds, &error);
    keel_model_free(model);
    if (status != KEEL_OK) {
        fprintf(stderr, "planning: %s\n", error.message);
        return 1;
    }
    qsort(nanoseconds, SHAPES, sizeof *nanoseconds, compare);
    int64_t median = nanoseconds[SHAPES / 2];
    printf("%.3f\n", (double)median / 1e6);
    return 0;
}
