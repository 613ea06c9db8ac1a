/* What depends on the processor. The operating system's part is behind platform.h. */
#include "base/system.h"

#include "base/platform.h"

const char *isa_name(isa_level isa) {
    static const char *const names[ISA_COUNT] = {"portable", "neon", "avx2", "avx512"};
    return (unsigned)isa < ISA_COUNT ? names[isa] : "unknown";
}

int system_cpu_count(void) { return (int)min_i64(platform_allowed_cpus(), platform_cpu_quota("")); }

#if defined(__x86_64__)

#include <cpuid.h>

#define XCR0_YMM_STATE 0x06u
#define XCR0_ZMM_STATE 0xe6u
#define MXCSR_FLAGS 0x3fu
#define MXCSR_DEFAULT 0x1f80u
#define X87_ROUNDING 0x0c00u
#define X87_MASKS 0x003fu

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* The registers that the operating system saves when it switches threads. */
static unsigned saved_state(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

bool system_has_isa(isa_level isa) {
    if (isa != ISA_AVX2 && isa != ISA_AVX512) return isa == ISA_PORTABLE;
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx)) return false;
    if (!has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return false;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has_all(ebx, bit_AVX2)) return false;
    if (isa == ISA_AVX2) return has_all(saved_state(), XCR0_YMM_STATE);
    return has_all(saved_state(), XCR0_ZMM_STATE) &&
           has_all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
}

/* Reading a control register is cheap and writing one is not, so each is written only if it differs. */
static uint32_t read_mxcsr(void) {
    uint32_t value;
    __asm__ volatile("stmxcsr %0" : "=m"(value) : : "memory");
    return value;
}

static void write_mxcsr(uint32_t value) { __asm__ volatile("ldmxcsr %0" : : "m"(value) : "memory"); }

static uint16_t read_x87(void) {
    uint16_t value;
    __asm__ volatile("fnstcw %0" : "=m"(value) : : "memory");
    return value;
}

static void write_x87(uint16_t value) { __asm__ volatile("fldcw %0" : : "m"(value) : "memory"); }

/* Keel computes nothing on the x87 unit, but the C library takes its rounding mode from there. */
static uint16_t x87_default(uint64_t host) { return (uint16_t)((host & ~X87_ROUNDING) | X87_MASKS); }

void float_mode_enter(float_mode *saved) {
    saved->control = read_x87();
    saved->status = read_mxcsr();
    if (saved->control != x87_default(saved->control)) write_x87(x87_default(saved->control));
    if ((saved->status & ~MXCSR_FLAGS) != MXCSR_DEFAULT) write_mxcsr(MXCSR_DEFAULT);
}

void float_mode_leave(const float_mode *saved) {
    if (saved->control != x87_default(saved->control)) write_x87((uint16_t)saved->control);
    if (read_mxcsr() != saved->status) write_mxcsr((uint32_t)saved->status);
}

#elif defined(__aarch64__)

bool system_has_isa(isa_level isa) { return isa == ISA_PORTABLE || isa == ISA_NEON; }

static void write_fpcr(uint64_t value) { __asm__ volatile("msr fpcr, %0" : : "r"(value) : "memory"); }

void float_mode_enter(float_mode *saved) {
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved->control) : : "memory");
    __asm__ volatile("mrs %0, fpsr" : "=r"(saved->status) : : "memory");
    if (saved->control != 0) write_fpcr(0);
}

void float_mode_leave(const float_mode *saved) {
    if (saved->control != 0) write_fpcr(saved->control);
    __asm__ volatile("msr fpsr, %0" : : "r"(saved->status) : "memory");
}

#else

bool system_has_isa(isa_level isa) { return isa == ISA_PORTABLE; }

void float_mode_enter(float_mode *saved) {
    fegetenv(&saved->fallback);
    fesetenv(FE_DFL_ENV);
}

void float_mode_leave(const float_mode *saved) { fesetenv(&saved->fallback); }

#endif
