/* What depends on the processor. The operating system's part is behind platform.h. */
#include "base/system.h"

#include "base/platform.h"

static const struct {
    const char *name;
    unsigned features;
} instruction_sets[ISA_COUNT] = {
    [ISA_PORTABLE] = {"portable", 0},
    [ISA_NEON] = {"neon", CPU_NEON},
    [ISA_NEON_DOT] = {"neon_dot", CPU_NEON | CPU_NEON_DOT},
    [ISA_AVX2] = {"avx2", CPU_AVX2},
    [ISA_AVX2_VNNI] = {"avx2_vnni", CPU_AVX2 | CPU_AVX_VNNI},
    [ISA_AVX512] = {"avx512", CPU_AVX2 | CPU_AVX512},
    [ISA_AVX512_VNNI] = {"avx512_vnni", CPU_AVX2 | CPU_AVX512 | CPU_AVX512_VNNI},
    [ISA_AVX512_BF16] = {"avx512_bf16", CPU_AVX2 | CPU_AVX512 | CPU_AVX512_VNNI | CPU_AVX512_BF16},
};

const char *isa_name(isa_level isa) { return instruction_sets[isa].name; }
unsigned isa_features(isa_level isa) { return instruction_sets[isa].features; }

int system_cpu_count(void) { return (int)min_i64(platform_allowed_cpus(), platform_cpu_quota("")); }

#if defined(__x86_64__)

#include <cpuid.h>

#define CPUID_AVX_VNNI 0x10u
#define CPUID_AVX512_BF16 0x20u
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

static bool is_made_by_amd(void) {
    unsigned maker = 0;
    return __get_cpuid_max(0, &maker) && maker == signature_AMD_ebx;
}

unsigned system_features(void) {
    unsigned eax, ebx, ecx, edx, features = CPU_AVX2;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx)) return 0;
    if (!has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) || !has_all(saved_state(), XCR0_YMM_STATE)) return 0;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has_all(ebx, bit_AVX2)) return 0;
    if (has_all(saved_state(), XCR0_ZMM_STATE) &&
        has_all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) {
        features |= CPU_AVX512 | (has_all(ecx, bit_AVX512VNNI) ? CPU_AVX512_VNNI : 0);
    }
    unsigned last_subleaf = eax;
    if (last_subleaf < 1 || !__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx)) return features;
    if (has_all(eax, CPUID_AVX_VNNI)) features |= CPU_AVX_VNNI;
    if (has_all(features, CPU_AVX512) && has_all(eax, CPUID_AVX512_BF16) && is_made_by_amd())
        features |= CPU_AVX512_BF16;
    return features;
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
    if (read_x87() != saved->control) write_x87((uint16_t)saved->control);
    if (read_mxcsr() != saved->status) write_mxcsr((uint32_t)saved->status);
}

#elif defined(__aarch64__)

#ifdef __APPLE__
/* Every Mac with an Arm processor has the dot product. */
unsigned system_features(void) { return CPU_NEON | CPU_NEON_DOT; }
#else
#include <sys/auxv.h>

unsigned system_features(void) { return CPU_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? CPU_NEON_DOT : 0); }
#endif

static uint64_t read_fpcr(void) {
    uint64_t value;
    __asm__ volatile("mrs %0, fpcr" : "=r"(value) : : "memory");
    return value;
}

static void write_fpcr(uint64_t value) { __asm__ volatile("msr fpcr, %0" : : "r"(value) : "memory"); }

void float_mode_enter(float_mode *saved) {
    saved->control = read_fpcr();
    __asm__ volatile("mrs %0, fpsr" : "=r"(saved->status) : : "memory");
    if (saved->control != 0) write_fpcr(0);
}

void float_mode_leave(const float_mode *saved) {
    if (read_fpcr() != saved->control) write_fpcr(saved->control);
    __asm__ volatile("msr fpsr, %0" : : "r"(saved->status) : "memory");
}

#else

unsigned system_features(void) { return 0; }

void float_mode_enter(float_mode *saved) {
    fegetenv(&saved->fallback);
    fesetenv(FE_DFL_ENV);
}

void float_mode_leave(const float_mode *saved) { fesetenv(&saved->fallback); }

#endif
