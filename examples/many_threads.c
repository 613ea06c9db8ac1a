/* One model, loaded once, serves several threads, each with a batch size of its own. Every thread reads the digits
 * stored in digits.pt2 and counts those that it gets right. */
#include <pthread.h>
#include <stdio.h>

#include <keel.h>

enum { THREADS = 4, PIXELS = 64, DIGITS = 10 };

typedef struct reader {
    keel_model *model;
    keel_tensor images;
    const char *labels;
    int64_t batch, right;
    keel_error error;
} reader;

static void *read_digits(void *argument) {
    reader *r = argument;
    float scores[THREADS][DIGITS];
    for (int64_t first = 0, count = r->images.shape[0]; first < count; first += r->batch) {
        keel_tensor batch = r->images, output = {.data = scores, .capacity = sizeof scores};
        batch.data = (float *)batch.data + first * PIXELS;
        batch.shape[0] = first + r->batch < count ? r->batch : count - first;
        if (keel_model_run(r->model, &batch, 1, &output, 1, NULL, &r->error) != KEEL_OK) break;
        for (int64_t i = 0; i < batch.shape[0]; i++) {
            int best = 0;
            for (int digit = 1; digit < DIGITS; digit++) best = scores[i][digit] > scores[i][best] ? digit : best;
            r->right += r->labels[first + i] == '0' + best;
        }
    }
    return NULL;
}

int main(int argc, char **argv) {
    /* The callers keep the CPUs busy, so each run needs no more than its own thread. */
    keel_load_options options = {.size = sizeof options, .threads = 1};
    reader shared = {0}, readers[THREADS];
    if (keel_model_load(argc > 1 ? argv[1] : "examples/digits.pt2", &options, &shared.model, &shared.error) ||
        keel_model_example_inputs(shared.model, &shared.images, 1, &shared.error) ||
        !(shared.labels = keel_model_extra_file(shared.model, "labels.txt", NULL))) {
        fprintf(stderr, "many_threads: %s\n", shared.error.status ? shared.error.message : "the file has no labels");
        keel_model_free(shared.model);
        return 1;
    }

    pthread_t threads[THREADS];
    int started = 0;
    for (; started < THREADS; started++) {
        readers[started] = shared;
        readers[started].batch = 1 + started;
        if (pthread_create(&threads[started], NULL, read_digits, &readers[started]) != 0) break;
    }
    int failures = THREADS - started;
    for (int i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
        failures += readers[i].error.status != KEEL_OK;
        printf("batches of %d: %d of %d right. %s\n", (int)readers[i].batch, (int)readers[i].right,
               (int)shared.images.shape[0], readers[i].error.message);
    }
    keel_model_free(shared.model);
    return failures > 0;
}
