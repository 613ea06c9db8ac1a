#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/system.h"

keel_status shared_library_open(const char *name, library_lifetime lifetime, shared_library **library,
                                keel_error *err) {
    *library = NULL;
    /* To dlopen, an empty name means the host's own program. */
    if (!*name) return error_set(err, KEEL_ERROR_DEVICE, "cannot load a library that has no name");

    /* With lazy binding, a missing symbol would end the process at its first use. */
    int flags = RTLD_NOW | RTLD_LOCAL | (lifetime == LIBRARY_UNTIL_EXIT ? RTLD_NODELETE : 0);
    float_mode host;
    float_mode_enter(&host);
    *library = dlopen(name, flags);
    float_mode_leave(&host);
    if (*library) return KEEL_OK;

    const char *reason = dlerror();
    return error_set(err, KEEL_ERROR_DEVICE, "cannot load '%s': %s", name, reason ? reason : "no reason given");
}

shared_function shared_library_find(shared_library *library, const char *symbol) {
    void *address = dlsym(library, symbol);
    if (!address) dlerror(); /* the host must not find this failure there later */
    return (shared_function)address;
}

void shared_library_close(shared_library *library) {
    if (library) dlclose(library);
}
