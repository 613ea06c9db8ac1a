#include "keel.h"

#define QUOTE(token) #token
#define QUOTE_VALUE(macro) QUOTE(macro)

const char *keel_version(void) {
    return QUOTE_VALUE(KEEL_VERSION_MAJOR) "." QUOTE_VALUE(KEEL_VERSION_MINOR) "." QUOTE_VALUE(KEEL_VERSION_PATCH);
}
