/* Reads the handwritten digits stored in digits.pt2, which the model never saw in training, and draws each beside the
 * model's answer. train_digits.py made the file, and credits the data. This is C, and also C++. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <keel.h>

enum { SIDE = 8, DIGITS = 10, PER_ROW = 4 };

static void draw_line(const float *pixels) {
    static const char shades[] = " .:+*#@";
    for (int x = 0; x < SIDE; x++) {
        char shade = shades[lroundf(fminf(fmaxf(pixels[x], 0), 1) * (sizeof shades - 2))];
        printf("%c%c", shade, shade);
    }
    printf("   ");
}

static void print_answer(const float *scores, char label) {
    int best = 0;
    for (int digit = 1; digit < DIGITS; digit++) {
        if (scores[digit] > scores[best]) best = digit;
    }
    float total = 0;
    for (int digit = 0; digit < DIGITS; digit++) total += expf(scores[digit] - scores[best]);
    printf("%d: %5.1f%%, %-8s", best, 100 / total, label == '0' + best ? "right" : "wrong");
}

static void show(const float *images, const float *scores, const char *labels, size_t count) {
    for (size_t first = 0; first < count; first += PER_ROW) {
        size_t end = first + PER_ROW < count ? first + PER_ROW : count;
        for (size_t y = 0; y < SIDE; y++) {
            for (size_t i = first; i < end; i++) draw_line(&images[(i * SIDE + y) * SIDE]);
            printf("\n");
        }
        for (size_t i = first; i < end; i++) print_answer(&scores[i * DIGITS], labels[i]);
        printf("\n\n");
    }
}

int main(int argc, char **argv) {
    const char *path = argc > 1 ? argv[1] : "examples/digits.pt2";
    keel_error error;
    keel_model *model;
    keel_tensor images, scores = {0}; /* with no data, Keel allocates the output */

    keel_status status = keel_model_load(path, NULL, &model, &error);
    if (status == KEEL_OK) status = keel_model_example_inputs(model, &images, 1, &error);
    if (status == KEEL_OK) status = keel_model_run(model, &images, 1, &scores, 1, NULL, &error);

    const char *labels = (const char *)keel_model_extra_file(model, "labels.txt", NULL);
    if (status != KEEL_OK) {
        fprintf(stderr, "classify: %s\n", error.message);
    } else if (!labels || strlen(labels) != (size_t)images.shape[0]) {
        fprintf(stderr, "classify: %s was not made by train_digits.py\n", path);
        status = KEEL_ERROR_FORMAT;
    } else {
        show((const float *)images.data, (const float *)scores.data, labels, strlen(labels));
    }

    keel_tensor_free(&scores);
    keel_model_free(model);
    return status == KEEL_OK ? 0 : 1;
}
