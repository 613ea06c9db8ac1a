/* Starts a process without the host getting a child. A go-between starts it and exits at once. Linux lets the
 * go-between be a kind of child that sends no SIGCHLD and that wait() ignores, but only until it calls exec, which is
 * why it cannot be the program itself. */
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/linux/child_link.h"

/* ThreadSanitizer replaces clone() with one that takes every call for a fork. */
#ifdef __GLIBC__
int __clone(int (*body)(void *), void *stack, int flags, void *argument, ...); // NOLINT(bugprone-reserved-identifier)
#define clone __clone
#endif

#define GO_BETWEEN_STACK_BYTES (48 << 10)

typedef struct launch {
    const char *path;
    char *const *arguments;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    pid_t process;
    int code;
} launch;

static int go_between(void *context) {
    launch *l = context;
    l->code = posix_spawn(&l->process, l->path, &l->actions, &l->attributes, l->arguments, environ);
    return l->code;
}

/* The go-between shares the host's memory while this thread sleeps, so no page is copied and no handler of forks runs.
 * No signal's handler may run in it either. */
static int run_go_between(launch *l) {
    _Alignas(64) char stack[GO_BETWEEN_STACK_BYTES];
    sigset_t all, host;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &host);
    l->code = ECHILD; /* if it is killed */
    int status = -1;
    pid_t between = clone(go_between, stack + sizeof stack, CLONE_VM | CLONE_VFORK, l);
    if (between < 0) l->code = errno;
    if (between > 0) waitpid(between, &status, (int)__WCLONE);
    if (WIFEXITED(status)) l->code = WEXITSTATUS(status); /* Valgrind gives it memory of its own */
    if (between < 0 && l->code == EINVAL) go_between(l);  /* QEMU has only ordinary children */
    pthread_sigmask(SIG_SETMASK, &host, NULL);
    return l->code;
}

static int describe_launch(launch *l, const int inherited[2]) {
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_setsigmask(&l->attributes, &all);
    posix_spawnattr_setsigdefault(&l->attributes, &all);
    int code =
        posix_spawnattr_setflags(&l->attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    for (int stream = STDIN_FILENO; code == 0 && stream <= STDERR_FILENO; stream++) {
        code = posix_spawn_file_actions_addopen(&l->actions, stream, "/dev/null", O_RDWR, 0);
    }
    for (int i = 0; code == 0 && i < 2; i++) {
        code = posix_spawn_file_actions_adddup2(&l->actions, inherited[i], CONTROL_DESCRIPTOR + i);
    }
    return code;
}

int spawn_orphan(const char *path, char *const *arguments, const int inherited[2], pid_t *adopted) {
    launch l = {path, arguments};
    int code = posix_spawn_file_actions_init(&l.actions);
    if (code != 0) return code;
    code = posix_spawnattr_init(&l.attributes);
    if (code == 0) {
        code = describe_launch(&l, inherited);
        if (code == 0) code = run_go_between(&l);
        posix_spawnattr_destroy(&l.attributes);
    }
    posix_spawn_file_actions_destroy(&l.actions);
    *adopted = code == 0 && l.process > 0 && waitpid(l.process, NULL, WNOHANG) == 0 ? l.process : 0;
    return code;
}
