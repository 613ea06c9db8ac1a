/* Memory, processors and time. */
#include <limits.h>
#include <malloc.h>
#include <stdatomic.h>

#include "base/hash.h"
#include "base/platform.h"
#include "base/system.h"
#include "base/windows/win32.h"

#define NANOSECONDS_PER_SECOND 1000000000

/* Large pages need a privilege that few processes have. */
static void *allocate(void *context, size_t bytes, size_t alignment) {
    (void)context;
    return _aligned_malloc(bytes, alignment);
}

static void release(void *context, void *memory) {
    (void)context;
    _aligned_free(memory);
}

keel_allocator platform_allocator(void) { return (keel_allocator){allocate, release, NULL}; }

/* The heap itself gives large blocks back as they are freed. */
void platform_discard_pages(void *start, size_t bytes) { (void)start, (void)bytes; }
void platform_release_free_pages(void) {}
void platform_prefer_huge_pages(void *start, size_t bytes) { (void)start, (void)bytes; }

/* A process that spans several groups of processors has no mask. */
int platform_allowed_cpus(void) {
    DWORD_PTR allowed, all;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed) return __builtin_popcountll(allowed);
    return (int)max_i64(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

int platform_cpu_quota(const char *root) {
    (void)root;
    return INT_MAX;
}

bool platform_has_pci_vendor(uint32_t vendor) {
    (void)vendor;
    return false;
}

/* Only a child process needs these two, and Windows has none. */
bool platform_make_absolute(char *path, size_t size) { return path && size > 0; }

bool platform_own_file(char *path, size_t size) {
    (void)path, (void)size;
    return false;
}

uint64_t system_process_epoch(void) { return 1; }

int64_t system_nanoseconds(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    int64_t seconds = now.QuadPart / rate.QuadPart, ticks = now.QuadPart % rate.QuadPart;
    return seconds * NANOSECONDS_PER_SECOND + ticks * NANOSECONDS_PER_SECOND / rate.QuadPart;
}

uint64_t system_random_seed(void) {
    static atomic_uint calls;
    FILETIME date;
    GetSystemTimeAsFileTime(&date);
    uint64_t facts[] = {date.dwLowDateTime, date.dwHighDateTime, (uint64_t)system_nanoseconds(), GetCurrentProcessId(),
                        atomic_fetch_add(&calls, 1)};
    return hash_bytes((hash128){0}, facts, sizeof facts).low;
}
