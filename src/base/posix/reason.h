/* The system's words for a failure. Safe from any thread. */
#ifndef KEEL_BASE_POSIX_REASON_H
#define KEEL_BASE_POSIX_REASON_H

#include "base/error.h"

/* Adds ": " and the text of an errno value to the message, and returns the record's status. */
keel_status append_reason(keel_error *err, int code);

#endif
