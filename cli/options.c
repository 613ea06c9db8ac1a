#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_RUNS 100000000

typedef struct option {
    enum option_id id;
    const char *short_name; /* may be NULL, as may `value_name` */
    const char *long_name, *value_name, *help;

    /* For a numeric setting of the server: where it goes in serve_options, and its range. */
    size_t offset;
    bool is_whole;
    double least, most;
} option;

#define WHOLE(field, least, most) offsetof(serve_options, field), true, least, most
#define TIME(field, least) offsetof(serve_options, field), false, least, 1e6

static const option all_options[] = {
    {OPTION_HOST, NULL, "--host", "ADDRESS", "where to listen (default: 127.0.0.1, which only this machine reaches)"},
    {OPTION_SERVER_NUMBER, NULL, "--port", "N", "0 is any free one (default: 8000)", WHOLE(port, 0, UINT16_MAX)},
    {OPTION_SERVER_NUMBER, NULL, "--batch", "N", "join up to N waiting requests into one run", WHOLE(batch, 1, 4096)},
    {OPTION_SERVER_NUMBER, NULL, "--batch-wait", "MS", "how long a batch waits to fill up (default: 0)",
     TIME(batch_wait_milliseconds, 0)},
    {OPTION_SERVER_NUMBER, NULL, "--timeout", "SECONDS", "for a request to wait and run (default: 60)",
     TIME(timeout_seconds, 0.001)},
    {OPTION_SERVER_NUMBER, NULL, "--transfer-timeout", "SECONDS",
     "for it to arrive, or its reply to leave (default: 20)", TIME(transfer_seconds, 0.001)},
    {OPTION_SERVER_NUMBER, NULL, "--sequence-timeout", "SECONDS",
     "after which an idle sequence is dropped (default: 60)", TIME(sequence_idle_seconds, 0.001)},
    {OPTION_SERVER_NUMBER, NULL, "--max-queue", "N", "requests that wait or run (default: 256)",
     WHOLE(queue, 1, 16384)},
    {OPTION_SERVER_NUMBER, NULL, "--max-connections", "N", "(default: 2048)", WHOLE(connections, 1, 65536)},
    {OPTION_SERVER_NUMBER, NULL, "--max-sequences", "N", "(default: 256)", WHOLE(sequences, 1, 65536)},
    {OPTION_SERVER_NUMBER, NULL, "--max-body", "MIB", "of a request (default: 64)", WHOLE(body_mebibytes, 1, 2047)},
    {OPTION_SERVER_NUMBER, NULL, "--max-memory", "MIB",
     "for all runs and sequences, beside the weights (default: 4096)", WHOLE(memory_mebibytes, 1, 1 << 24)},
    {OPTION_METHOD, NULL, "--method", "NAME", "one that `keel info` lists (default: forward)"},
    {OPTION_INPUT, "-i", "--input", "[NAME=]FILE", "a .npy for one input, or a .npz for several; may be repeated"},
    {OPTION_OUTPUT, "-o", "--output", "FILE", "save the outputs as a .npz, or a single output as a .npy"},
    {OPTION_IR, NULL, "--ir", NULL, "print the graph that is run for the inputs, and nothing else"},
    {OPTION_STABLEHLO, NULL, "--stablehlo", NULL, "print what a PJRT plugin is given for the inputs, and nothing else"},
    {OPTION_RUNS, NULL, "--runs", "N", "how many runs to time (default: as many as take a second)"},
    {OPTION_PROFILE, NULL, "--profile", NULL, "also show the time and the speed of each step"},
    {OPTION_TRACE, NULL, "--trace", "FILE", "save each step's times as JSON that Perfetto opens"},
    {OPTION_TOLERANCE, NULL, "--tolerance", "X", "the error allowed, as a fraction of an output's largest value"},
    {OPTION_THREADS, "-t", "--threads", "N", "threads for a run (default: the CPUs available)"},
    {OPTION_DEVICE, NULL, "--device", "NAME", "one that `keel backends` lists (default: cpu)"},
    {OPTION_CACHE, NULL, "--cache", "FOLDER", "keep the packed weights there, to load faster and share them"},
    {OPTION_QUANTIZE, NULL, "--quantize", "int8|int4",
     "turn the large weights into integers: faster, smaller, less exact"},
    {OPTION_LIBRARY, NULL, "--library", "FILE", "a shared library with operators of your own; may be repeated"},
    {OPTION_NO_FALLBACK, NULL, "--no-fallback", NULL, "fail where the device would leave work to the CPU"},
    {OPTION_NO_PASSES, NULL, "--no-passes", NULL, "run the graph as recorded, with no folding or fusion"},
    {OPTION_NO_WINOGRAD, NULL, "--no-winograd", NULL, "keep no transformed convolution weights: less memory and speed"},
    {OPTION_JSON, NULL, "--json", NULL, "print JSON instead of text"},
    {OPTION_HELP, "-h", "--help", NULL, "show this help"}};

void options_print_help(const command *c) {
    static const char *const operands[] = {[TAKES_NOTHING] = "", [TAKES_MODEL] = " MODEL", [TAKES_PATHS] = " PATH..."};
    printf("usage: keel %s%s [options]\n\n%s\n\noptions:\n", c->name, operands[c->takes], c->details);
    for (size_t i = 0; i < LENGTH_OF(all_options); i++) {
        const option *o = &all_options[i];
        if (!(c->accepted & o->id)) continue;
        int width = printf("  %s%s %s %s", o->short_name ? o->short_name : "  ", o->short_name ? "," : " ",
                           o->long_name, o->value_name ? o->value_name : "");
        printf("%*s%s\n", (c->takes == TAKES_PATHS ? 34 : 28) - width, "", o->help);
    }
}

static bool is_named(const char *argument, size_t length, const char *name) {
    return strncmp(argument, name, length) == 0 && name[length] == '\0';
}

static const option *find_option(const command *c, const char *argument, size_t length) {
    for (size_t i = 0; i < LENGTH_OF(all_options); i++) {
        const option *o = &all_options[i];
        if (!(c->accepted & o->id)) continue;
        if (is_named(argument, length, o->long_name)) return o;
        if (o->short_name && is_named(argument, length, o->short_name)) return o;
    }
    return NULL;
}

static bool parse_number(const char *digits, double *out) {
    char *end;
    *out = strtod(digits, &end);
    return end != digits && *end == '\0';
}

static keel_status parse_count(const option *o, const char *value, int32_t most, int32_t *out, keel_error *err) {
    double number;
    if (parse_number(value, &number) && number >= 1 && number <= most && number == (int32_t)number) {
        *out = (int32_t)number;
        return KEEL_OK;
    }
    return fail(err, KEEL_ERROR_USAGE, "%s takes a whole number from 1 to %d, but got '%s'", o->long_name, most, value);
}

static keel_status store_server_number(const option *o, const char *value, serve_options *out, keel_error *err) {
    double number;
    if (!parse_number(value, &number) || !(number >= o->least && number <= o->most) ||
        (o->is_whole && number != (int32_t)number)) {
        return fail(err, KEEL_ERROR_USAGE, "%s takes a %snumber from %g to %.0f, but got '%s'", o->long_name,
                    o->is_whole ? "whole " : "", o->least, o->most, value);
    }
    void *field = (char *)out + o->offset;
    if (o->is_whole) {
        *(int32_t *)field = (int32_t)number;
    } else {
        *(double *)field = number;
    }
    return KEEL_OK;
}

/* A name with no suffix, such as /dev/stdout, promises no format, and gets a .npz. */
static keel_status store_output_path(const char *path, options *out, keel_error *err) {
    const char *suffix = strrchr(path, '.');
    out->output_path = path;
    out->saves_npy = suffix && strcasecmp(suffix, ".npy") == 0;
    if (!suffix || strpbrk(suffix, "/\\") || out->saves_npy || strcasecmp(suffix, ".npz") == 0) return KEEL_OK;
    return fail(err, KEEL_ERROR_USAGE, "--output writes a .npz or a .npy, but got '%s'", path);
}

static keel_status parse_quantization(const char *value, keel_quantization *out, keel_error *err) {
    if (strcmp(value, "int8") != 0 && strcmp(value, "int4") != 0) {
        return fail(err, KEEL_ERROR_USAGE, "--quantize takes int8 or int4, but got '%s'", value);
    }
    *out = strcmp(value, "int8") == 0 ? KEEL_QUANTIZE_INT8 : KEEL_QUANTIZE_INT4;
    return KEEL_OK;
}

static keel_status store_value(const option *o, const char *value, options *out, keel_error *err) {
    switch (o->id) {
    case OPTION_INPUT: out->inputs[out->input_count++] = value; break;
    case OPTION_OUTPUT: return store_output_path(value, out, err);
    case OPTION_HOST: out->serve.host = value; break;
    case OPTION_SERVER_NUMBER: return store_server_number(o, value, &out->serve, err);
    case OPTION_METHOD: out->method = value; break;
    case OPTION_TRACE: out->trace_path = value; break;
    case OPTION_DEVICE: out->load.device = value; break;
    case OPTION_CACHE: out->load.cache = value; break;
    case OPTION_QUANTIZE: return parse_quantization(value, &out->load.quantize, err);
    case OPTION_LIBRARY: out->libraries[out->load.library_count++] = value; break;
    case OPTION_RUNS: return parse_count(o, value, MAX_RUNS, &out->runs, err);
    case OPTION_THREADS: return parse_count(o, value, KEEL_MAX_THREADS, &out->load.threads, err);
    case OPTION_TOLERANCE:
        if (parse_number(value, &out->tolerance) && out->tolerance >= 0) break;
        return fail(err, KEEL_ERROR_USAGE, "--tolerance takes a number such as 1e-3, but got '%s'", value);
    default: return fail(err, KEEL_ERROR_USAGE, "%s takes no value", o->long_name);
    }
    return KEEL_OK;
}

/* Reads the option at `*index`, and moves on to its value if that is the next argument. */
static keel_status parse_option(const command *c, int count, char **arguments, int *index, options *out,
                                keel_error *err) {
    const char *argument = arguments[*index];
    size_t length = strcspn(argument, "=");
    const option *o = find_option(c, argument, length);
    if (!o) return fail(err, KEEL_ERROR_USAGE, "unknown option '%s'", argument);
    out->given |= o->id;
    if (argument[length] == '=') return store_value(o, argument + length + 1, out, err);
    if (!o->value_name) return KEEL_OK;
    if (++*index == count) return fail(err, KEEL_ERROR_USAGE, "%s needs a value", argument);
    return store_value(o, arguments[*index], out, err);
}

keel_status options_parse(const command *c, int count, char **arguments, options *out, keel_error *err) {
    out->inputs = ALLOCATE(const char *, (size_t)count);
    out->load.libraries = out->libraries = ALLOCATE(const char *, (size_t)count);
    out->paths = ALLOCATE(const char *, (size_t)count + 1);
    out->serve = SERVE_DEFAULTS;
    bool reads_options = true;
    for (int i = 0; i < count && !has_option(out, OPTION_HELP); i++) {
        if (reads_options && strcmp(arguments[i], "--") == 0) {
            reads_options = false;
        } else if (reads_options && arguments[i][0] == '-') {
            TRY(parse_option(c, count, arguments, &i, out, err));
        } else if (c->takes == TAKES_PATHS || (c->takes == TAKES_MODEL && out->path_count == 0)) {
            out->paths[out->path_count++] = arguments[i];
        } else {
            return fail(err, KEEL_ERROR_USAGE, "unexpected argument '%s'", arguments[i]);
        }
    }
    if (has_option(out, OPTION_HELP)) return KEEL_OK;
    out->model_path = out->paths[0];
    if (c->takes != TAKES_NOTHING && !out->model_path)
        return fail(err, KEEL_ERROR_USAGE, "expected a .pt2 or TorchScript file");
    if (has_option(out, OPTION_IR) && has_option(out, OPTION_JSON)) {
        return fail(err, KEEL_ERROR_USAGE, "--ir has no JSON form");
    }
    if (has_option(out, OPTION_STABLEHLO) && has_option(out, OPTION_IR | OPTION_JSON)) {
        return fail(err, KEEL_ERROR_USAGE, "--stablehlo goes with neither --ir nor --json");
    }
    if (has_option(out, OPTION_NO_FALLBACK)) out->load.flags |= KEEL_LOAD_NO_FALLBACK;
    out->load.size = sizeof out->load;
    if (has_option(out, OPTION_NO_PASSES)) out->load.flags |= KEEL_LOAD_NO_PASSES;
    if (has_option(out, OPTION_NO_WINOGRAD)) out->load.flags |= KEEL_LOAD_NO_WINOGRAD;
    return KEEL_OK;
}
