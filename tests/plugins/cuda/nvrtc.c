/* Compiles kernels for the host, into a folder where later tests find them again. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/platform.h"
#include "base/system.h"
#include "stand_in.h"

#ifdef _WIN32
#include <process.h>
#define HOST_COMPILER "x86_64-w64-mingw32-g++ -static"
#else
#define HOST_COMPILER "c++ -fPIC"
#endif

#define FAILED NVRTC_ERROR_INTERNAL_ERROR

struct _nvrtcProgram {
    char library[512];
    char source[];
};

static bool exists(const char *path) {
    FILE *file = fopen(path, "rb");
    if (file) fclose(file);
    return file != NULL;
}

/* The source file is a shell script too, which builds itself, and is gone when that is over. Under Wine, that is the
 * only way to know. */
static void build(nvrtcProgram program) {
    char path[600];
    snprintf(path, sizeof path, "%s.%llx.cc", program->library, (unsigned long long)system_random_seed());
    FILE *file = fopen(path, "wb");
    RULE(file);
    fprintf(
        file,
        "#if 0\nPATH=$PATH:/usr/bin\n" HOST_COMPILER
        " -std=c++17 -O0 -w -shared -ffp-contract=off -fsanitize=alignment -fsanitize-undefined-trap-on-error -include "
        "'" KEEL_SOURCE_DIR
        "/tests/plugins/cuda/host_kernels.inc' \"$0\" -o \"$0.so\" && mv \"$0.so\" '%s'\nexec rm \"$0\"\n#endif\n%s",
        program->library, program->source);
    fclose(file);
#ifdef _WIN32
    _spawnl(_P_NOWAIT, "Z:\\bin\\sh.", "sh", path, NULL);
    for (int64_t start = system_nanoseconds(); exists(path) && system_nanoseconds() - start < (int64_t)120e9;)
        thread_nap();
#else
    char command[sizeof path + 8];
    snprintf(command, sizeof command, "sh '%s'", path);
    RULE(system(command) == 0); // NOLINT(cert-env33-c)
#endif
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    MAY_FAIL(FAILED);
    *major = *minor = 0;
    return NVRTC_SUCCESS;
}

static const int architectures[] = {75, 80, 86, 89, 90, 100};

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    MAY_FAIL(FAILED);
    *count = COUNT_OF(architectures);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *known) {
    MAY_FAIL(FAILED);
    memcpy(known, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int header_count,
                               const char *const *headers, const char *const *header_names) {
    MAY_FAIL(FAILED);
    RULE(name && header_count == 0 && !headers && !header_names);
    size_t length = strlen(source);
    *program = stand_in_create(sizeof **program + length + 1);
    memcpy((*program)->source, source, length);
    snprintf((*program)->library, sizeof(*program)->library, KERNEL_FOLDER "/%llx.so",
             (unsigned long long)hash_bytes((hash128){0}, source, length).low);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    stand_in_destroy(*program);
    MAY_FAIL(FAILED);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options) {
    MAY_FAIL(FAILED);
    RULE(option_count > 0 && strncmp(options[0], "-arch=", 6) == 0);
    if (stand_in.is_dry) return NVRTC_SUCCESS;
    if (!exists(program->library)) build(program);
    return exists(program->library) ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes) {
    MAY_FAIL(FAILED);
    *bytes = sizeof program->library;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *image) {
    MAY_FAIL(FAILED);
    memcpy(image, program->library, sizeof program->library);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *bytes) { return nvrtcGetCUBINSize(program, bytes); }
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *image) { return nvrtcGetCUBIN(program, image); }

/* The compiler's own words have gone to the standard error, so the log only names the file. */
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes) { return nvrtcGetCUBINSize(program, bytes); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) { return nvrtcGetCUBIN(program, log); }
