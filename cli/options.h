/* The command line: which commands there are, what they accept, and their help. */
#ifndef KEEL_CLI_OPTIONS_H
#define KEEL_CLI_OPTIONS_H

#include "serve/settings.h"
#include "support.h"

enum option_id {
    OPTION_INPUT = 1 << 0,
    OPTION_OUTPUT = 1 << 1,
    OPTION_IR = 1 << 2,
    OPTION_RUNS = 1 << 3,
    OPTION_PROFILE = 1 << 4,
    OPTION_TRACE = 1 << 5,
    OPTION_TOLERANCE = 1 << 6,
    OPTION_THREADS = 1 << 7,
    OPTION_DEVICE = 1 << 8,
    OPTION_NO_PASSES = 1 << 9,
    OPTION_JSON = 1 << 10,
    OPTION_NO_WINOGRAD = 1 << 11,
    OPTION_NO_FALLBACK = 1 << 12,
    OPTION_STABLEHLO = 1 << 13,
    OPTION_METHOD = 1 << 14,
    OPTION_CACHE = 1 << 15,
    OPTION_QUANTIZE = 1 << 16,
    OPTION_LIBRARY = 1 << 17,
    OPTION_HELP = 1 << 18,
    OPTION_HOST = 1 << 19,
    OPTION_SERVER_NUMBER = 1 << 20 /* any of the server's other settings */
};

/* The strings are argv's. Zero and NULL are the defaults. */
typedef struct options {
    const char **paths; /* the arguments that are not options */
    size_t path_count;
    const char *model_path, *method; /* the first of those, and --method */
    const char *model_bytes;         /* all that `model_path` gave, if that is a pipe and must be loaded twice */
    size_t model_size;
    const char **inputs;
    size_t input_count;
    const char **libraries; /* the array that `load.libraries` points to */
    const char *output_path, *trace_path;
    bool saves_npy; /* `output_path` is for a .npy, and not a .npz */
    keel_load_options load;
    serve_options serve;
    int32_t runs;
    double tolerance;
    unsigned given; /* option_id */
} options;

/* Whether any of the options in `ids` was given. */
static inline bool has_option(const options *o, unsigned ids) { return (o->given & ids) != 0; }

typedef struct command {
    const char *name;
    const char *summary, *details;
    enum { TAKES_NOTHING, TAKES_MODEL, TAKES_PATHS } takes;
    unsigned accepted; /* option_id */
    keel_status (*run)(const options *o, keel_error *err);
} command;

/* Reads the arguments that follow the command's name. Any failure is a mistake in them. */
keel_status options_parse(const command *c, int count, char **arguments, options *out, keel_error *err);

void options_print_help(const command *c);

#endif
