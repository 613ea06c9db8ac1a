/* Takes the place of serve/ in a build that lacks libevent. */
#include "commands.h"

keel_status command_serve(const options *o, keel_error *err) {
    (void)o;
#ifdef _WIN32
    return fail(err, KEEL_ERROR_UNSUPPORTED, "the server does not run on Windows: use WSL or a container");
#else
    return fail(err, KEEL_ERROR_UNSUPPORTED,
                "this build has no server, because libevent was missing. Install libevent-dev (Debian, Ubuntu) or "
                "libevent-devel (Fedora), and build Keel again");
#endif
}
