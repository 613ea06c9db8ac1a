/* Makes a playlist from a few songs, with the model that export_recommender.py saves:
 *
 *     recommend recommender.pt2 312 350 377
 *
 * The runner manages the outputs, so there is nothing to allocate or free, and one can be the next run's input. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <keel.h>

enum { SONGS, CHANCES, OUTPUT_COUNT };
enum { MAX_HEARD = 64, ROUNDS = 3 };

static keel_status play(keel_runner *runner, keel_tensor heard, keel_error *error) {
    keel_tensor outputs[OUTPUT_COUNT] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        keel_status status = keel_runner_run(runner, &heard, 1, outputs, OUTPUT_COUNT, NULL, error);
        if (status != KEEL_OK) return status;

        const int64_t *songs = outputs[SONGS].data;
        const float *chances = outputs[CHANCES].data;
        for (int64_t i = 0; i < outputs[SONGS].shape[1]; i++) {
            printf("song %" PRId64 " (%.1f%%)\n", songs[i], 100 * chances[i]);
        }
        heard = outputs[SONGS]; /* valid until the next run ends */
    }
    return KEEL_OK;
}

int main(int argc, char **argv) {
    int count = argc - 2;
    if (count < 1 || count > MAX_HEARD) {
        fprintf(stderr, "usage: recommend MODEL SONG...\n");
        return 2;
    }
    int64_t songs[MAX_HEARD];
    for (int i = 0; i < count; i++) songs[i] = strtoll(argv[i + 2], NULL, 10);
    keel_tensor heard = {.data = songs, .dtype = KEEL_INT64, .rank = 2, .shape = {1, count}};

    keel_error error;
    keel_model *model;
    keel_runner *runner = NULL;
    keel_status status = keel_model_load(argv[1], NULL, &model, &error);
    if (status == KEEL_OK) status = keel_runner_create(model, &runner, &error);
    if (status == KEEL_OK) status = play(runner, heard, &error);
    if (status != KEEL_OK) fprintf(stderr, "recommend: %s\n", error.message);

    keel_runner_free(runner);
    keel_model_free(model);
    return status == KEEL_OK ? 0 : 1;
}
