/* How the tests steer a copy of the wrapper plugin, which runs in another process. This struct is the file that has the
 * copy's name and CONTROLS_SUFFIX, and both sides map it. tests/python/pjrt_wrapper.py has the same fields. */
#ifndef KEEL_TESTS_PLUGINS_PJRT_CONTROLS_H
#define KEEL_TESTS_PLUGINS_PJRT_CONTROLS_H

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define CONTROLS_SUFFIX ".controls"
#define LOG_SUFFIX ".log" /* if this file exists, it gets the options, programs and uploads that reach the plugin */

/* Each says this, as an error or on a standard stream. */
#define LAST_WORDS "the test's failure"

typedef enum pjrt_failure {
    RETURNS_ERROR,
    ABORTS,
    SEGFAULTS,
    IS_KILLED,
    EXITS,
    HANGS,             /* until `failure` changes */
    DEADLOCKS,         /* and so does every later call in that process */
    WRITES_STRAY_BYTES /* to the sockets of its channels, and then hangs */
} pjrt_failure;

typedef struct pjrt_controls {
    _Atomic(int64_t) calls_until_failure; /* the call that takes it to 0 fails */
    _Atomic(int64_t) failure;
    _Atomic(int64_t) major_version;
    _Atomic(int64_t) compile_milliseconds;  /* added to each compilation */
    _Atomic(int64_t) lacks_room_for_copies; /* a run that may not donate its inputs is out of memory */

    /* Of the latest process. */
    _Atomic(int64_t) process_id, live_objects, compilations, nanoseconds_in_plugin;

    char platform[16]; /* replaces the inner plugin's name, if set */
    char inner_plugin[4096];
} pjrt_controls;

/* Makes the file if need be. NULL on failure. */
static inline pjrt_controls *map_controls(const char *wrapper) {
    char path[4200];
    if ((size_t)snprintf(path, sizeof path, "%s" CONTROLS_SUFFIX, wrapper) >= sizeof path) return NULL;
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return NULL;
    void *controls = ftruncate(file, sizeof(pjrt_controls)) == 0
                         ? mmap(NULL, sizeof(pjrt_controls), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                         : MAP_FAILED;
    close(file);
    return controls == MAP_FAILED ? NULL : controls;
}

#endif
