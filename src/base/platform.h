/* What the rest of src/base needs from the operating system. It is supplied by windows/, or by posix/ together with
 * linux/ or macos/. So are mutex.h, shared_library.h, and the epoch, the clock and the seed of system.h. Safe from any
 * thread. */
#ifndef KEEL_BASE_PLATFORM_H
#define KEEL_BASE_PLATFORM_H

#include "base/error.h"

#ifdef _WIN32
typedef struct native_thread {
    void *handle;
    void *(*body)(void *);
    void *argument;
} native_thread;
typedef void *native_semaphore;
typedef void *once_control;
#define ONCE_CONTROL_INIT NULL
#define PLATFORM_LIST_SEPARATOR ";"
#define PLATFORM_FOLDER_SEPARATORS "/\\"
#define PLATFORM_EXIT_ENDS_THREADS_FIRST true /* before a library's exit handlers run */
#else
#include <pthread.h>
#ifdef __APPLE__
typedef struct native_semaphore {
    pthread_mutex_t lock;
    pthread_cond_t is_positive;
    unsigned count;
} native_semaphore;
#else
#include <semaphore.h>
typedef sem_t native_semaphore;
#endif
typedef pthread_t native_thread;
typedef pthread_once_t once_control;
#define ONCE_CONTROL_INIT PTHREAD_ONCE_INIT
#define PLATFORM_LIST_SEPARATOR ":"
#define PLATFORM_FOLDER_SEPARATORS "/"
#define PLATFORM_EXIT_ENDS_THREADS_FIRST false
#endif

/* ---- Memory and processors ---- */

#define HUGE_PAGE ((size_t)2 << 20)

/* The C library's allocator, with huge pages for large blocks. */
keel_allocator platform_allocator(void);

/* For memory from any allocator that is about to be written whole. New huge pages take a fraction of the time to map.
 */
void platform_prefer_huge_pages(void *start, size_t bytes);

/* Gives the system the whole pages within some memory from that allocator, whose contents are then unspecified, or
 * within a mapped file, which can still be read. */
void platform_discard_pages(void *start, size_t bytes);

/* Has the C library give the system the pages of all that the process has freed. It may take some milliseconds. */
void platform_release_free_pages(void);

/* The CPUs that the calling thread, and any that it starts, may run on. At least 1. */
int platform_allowed_cpus(void);

/* The process's quota of CPU time, rounded up to whole CPUs, or INT_MAX if it has none. The system's files are looked
 * for under `root`, which is "" outside tests. */
int platform_cpu_quota(const char *root);

/* Whether a device of this maker is on the PCI bus. False where the system does not say. */
bool platform_has_pci_vendor(uint32_t vendor);

/* ---- Files ---- */

#define PLATFORM_PIPE_SIZE UINT64_MAX

/* Opens a regular file or a pipe for reading. A pipe has the size PLATFORM_PIPE_SIZE, and this waits for its writer.
 * Failures are KEEL_ERROR_FILE. */
KEEL_MUST_CHECK keel_status platform_open(const char *path, intptr_t *file, uint64_t *size, keel_error *err);

/* Waits for a pipe's next bytes, and reads at most `size` of them. `*got` is 0 at its end. */
KEEL_MUST_CHECK keel_status platform_read_pipe(intptr_t file, void *to, size_t size, size_t *got, keel_error *err);

/* Reads exactly `size` bytes of a regular file, or fails with KEEL_ERROR_FILE. */
KEEL_MUST_CHECK keel_status platform_read(intptr_t file, uint64_t offset, void *to, size_t size, keel_error *err);
void platform_close(intptr_t file);

/* Maps the whole of a regular file for reading. NULL if that fails for any reason, or the file is empty. */
KEEL_MUST_CHECK const void *platform_map(const char *path, size_t *size);
void platform_unmap(const void *bytes, size_t size);

/* Creates a file that does not exist yet, to which the caller will write `size` bytes. These three fail with
 * KEEL_ERROR_FILE. */
KEEL_MUST_CHECK keel_status platform_create_file(const char *path, uint64_t size, intptr_t *file, keel_error *err);
KEEL_MUST_CHECK keel_status platform_write(intptr_t file, const void *bytes, size_t size, keel_error *err);

/* Puts the working folder before a relative path, and follows no link. False if `size` bytes are too few. */
KEEL_MUST_CHECK bool platform_make_absolute(char *path, size_t size);

/* The file that this code was loaded from, a library or a program, where it is now. False if the system does not say.
 */
KEEL_MUST_CHECK bool platform_own_file(char *path, size_t size);

/* Replaces any file at `to` in one step. */
KEEL_MUST_CHECK keel_status platform_rename_file(const char *from, const char *to, keel_error *err);

/* Neither reports a failure. Where the system has permissions of that kind, only its owner can enter a new folder. */
void platform_make_folder(const char *path);
void platform_remove_file(const char *path);

/* ---- Threads ---- */

/* Starts a thread that has every signal blocked. `thread` must not move until it is joined. False if the system
 * refuses. */
KEEL_MUST_CHECK bool thread_start(native_thread *thread, void *(*body)(void *), void *argument);
void thread_join(native_thread thread);

/* Differs between any two threads that are alive. */
uintptr_t thread_identity(void);

/* Each lets other threads run: the first if any is ready, and the second for some tens of microseconds. */
void thread_yield(void);
void thread_nap(void);

/* Calls `set_up` the first time. Every caller returns after that call has ended. */
void thread_once(once_control *control, void (*set_up)(void));

/* Has `reset` called in the child after each fork, until the library is unloaded. False if memory runs out. */
KEEL_MUST_CHECK bool thread_on_fork(void (*reset)(void));

/* A count that starts at 0. `take` sleeps until it is positive, and `give` does not wait for a taker. */
KEEL_MUST_CHECK bool semaphore_init(native_semaphore *semaphore);
void semaphore_destroy(native_semaphore *semaphore);
void semaphore_give(native_semaphore *semaphore);
void semaphore_take(native_semaphore *semaphore);

#endif
