/* The `keel` command. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "platform.h"

#define EXIT_USAGE 2

#define COMMON_OPTIONS (OPTION_JSON | OPTION_HELP)
#define LOAD_OPTIONS                                                                                               \
    (OPTION_METHOD | OPTION_THREADS | OPTION_DEVICE | OPTION_NO_FALLBACK | OPTION_NO_PASSES | OPTION_NO_WINOGRAD | \
     OPTION_CACHE | OPTION_QUANTIZE | OPTION_LIBRARY)
#define MODEL_OPTIONS (COMMON_OPTIONS | LOAD_OPTIONS | OPTION_INPUT)

static const command commands[] = {
    {"run", "run a model, and show or save its outputs",
     "Runs a model once. With no -i, it uses the example inputs stored in the file.\n"
     "With no -o, it prints a summary of each output.",
     TAKES_MODEL, MODEL_OPTIONS | OPTION_OUTPUT, command_run},
    {"info", "describe a model, and list what Keel lacks to run it",
     "Shows a model's weights and state. For each method it shows the inputs, outputs,\n"
     "conditions and working memory, and every operator in it that Keel lacks.",
     TAKES_MODEL, MODEL_OPTIONS | OPTION_IR | OPTION_STABLEHLO, command_info},
    {"bench", "measure a model's latency and memory",
     "Times warm runs of a model. With no -i, it uses the example inputs stored in the file.", TAKES_MODEL,
     MODEL_OPTIONS | OPTION_RUNS | OPTION_PROFILE | OPTION_TRACE, command_bench},
    {"check", "compare a model's answers with the reference kernels' and PyTorch's",
     "Compares the optimised path with the plain reference kernels, and with PyTorch's\n"
     "outputs where keel.export stored them. It fails if they differ.\n"
     "With --quantize it shows the error that quantising adds, and fails only past a --tolerance.",
     TAKES_MODEL, MODEL_OPTIONS | OPTION_TOLERANCE, command_check},
    {"serve", "serve models over HTTP",
     "Serves models by the Open Inference Protocol, as Triton and KServe do. A PATH is a file,\n"
     "which is served under its name without the suffix, or a folder of them, or a Triton repository.",
     TAKES_PATHS, OPTION_HELP | LOAD_OPTIONS | OPTION_HOST | OPTION_SERVER_NUMBER, command_serve},
    {"backends", "list the devices that are installed here",
     "Lists the devices that Keel knows, and whether each is here.\nIt looks for PJRT plugins, but loads none.",
     TAKES_NOTHING, COMMON_OPTIONS, command_backends}};

static void print_overview(FILE *to) {
    fputs("usage: keel COMMAND [options]\n\nRuns models saved by torch.export or TorchScript, without "
          "PyTorch.\n\ncommands:\n",
          to);
    for (size_t i = 0; i < LENGTH_OF(commands); i++) fprintf(to, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\n`keel COMMAND --help` lists a command's options, and `keel --version` prints the version.\n"
          "The exit status is 0 on success, 1 on failure and 2 for a mistake in the arguments.\n",
          to);
}

static int execute(const command *c, int count, char **arguments, options *o) {
    keel_error err;
    if (options_parse(c, count, arguments, o, &err) != KEEL_OK) {
        fprintf(stderr, "keel %s: %s\nTry `keel %s --help`.\n", c->name, err.message, c->name);
        return EXIT_USAGE;
    }
    if (has_option(o, OPTION_HELP)) {
        options_print_help(c);
        return EXIT_SUCCESS;
    }
    if (c->run(o, &err) == KEEL_OK) return EXIT_SUCCESS;
    fflush(stdout);
    fprintf(stderr, "keel: %s\n", err.message);
    return EXIT_FAILURE;
}

static int dispatch(int argc, char **argv, options *o) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < LENGTH_OF(commands); i++) {
        if (strcmp(argv[1], commands[i].name) == 0) return execute(&commands[i], argc - 2, argv + 2, o);
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("keel %s\n", keel_version());
        return EXIT_SUCCESS;
    }
    fprintf(stderr, "keel: unknown command '%s'\nTry `keel --help`.\n", argv[1]);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    options o = {0};
    platform_utf8_arguments(&argc, &argv);
    platform_add_package_folders();
    int status = dispatch(argc, argv, &o);
    release_all();
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("keel: cannot write to standard output\n", stderr);
        return EXIT_FAILURE;
    }
    return status;
}
