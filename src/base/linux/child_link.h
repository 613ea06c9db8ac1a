/* What the two sides of child.h agree on.
 *
 * The host starts the program with the build's identity as its argument, and with two descriptors:
 * - The control socket. The host sends one end of a socket for each new channel, and the supervisor's last act is to
 *   send its report. So the child is gone once the host can read from it.
 * - The lifeline, an empty file on which the host holds a record lock. The supervisor waits for that lock. Unlike the
 * end of a pipe, it is not inherited by the host's forks, so it comes free exactly when the host exits, is killed or
 * calls exec.
 *
 * On a channel's socket, one byte passes the turn. The host's comes with a descriptor when the memory is new. */
#ifndef KEEL_BASE_LINUX_CHILD_LINK_H
#define KEEL_BASE_LINUX_CHILD_LINK_H

#include <sys/socket.h>

#include "base/child.h"

enum { CONTROL_DESCRIPTOR = 3, LIFELINE_DESCRIPTOR = 4, FIRST_FREE_DESCRIPTOR = 5 };

/* Leaves room in a keel_error for its context. */
#define REPORT_BYTES 1600

typedef union descriptor_message {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} descriptor_message;

/* Starts a program in a new session, with every signal blocked and at its default action. Its standard streams are
 * /dev/null, and `inherited` become its descriptors 3 and 4. Returns 0 or an errno value.
 *
 * The process is an orphan from the start. `*adopted` is its id if the caller is the one that adopts orphans, as the
 * first process of a container is, and otherwise 0. */
int spawn_orphan(const char *path, char *const *arguments, const int inherited[2], pid_t *adopted);

#endif
