/* C++ that stands for CUDA's built-ins, so that a kernel runs on an x86-64 host with all its threads. Each thread is a
 * fiber, which runs until it meets a barrier or a shuffle. A warp runs as far ahead of the others as it may, and the
 * warps of every other block go in reverse, so a barrier that is missing gives wrong answers. One that only some
 * threads reach aborts. It includes no header, since those take longer to compile than most kernels. */
#define __global__
#define __shared__ static thread_local
#define __launch_bounds__(threads)

/* ---- Arithmetic ---- */

#define UNARY(name)                                                      \
    static inline float name(float x) { return __builtin_##name##f(x); } \
    static inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                                 \
    static inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    static inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma)
BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(copysign)
static inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
// clang-format on
static inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }

#define memcpy __builtin_memcpy
static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
static inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static inline unsigned short to_float16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

/* ---- Threads ---- */

namespace fibers {
enum state { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct fiber {
    void *stack_pointer;
    state now;
    unsigned source;
    unsigned long long given, received;
};

struct operands {
    void *at[18]; /* KERNEL_MAX_OPERANDS */
};

struct grid {
    void (*kernel)(operands);
    const operands *arguments;
    struct {
        unsigned x;
    } block, thread, threads, blocks;
    fiber *all;
    void *scheduler;
};
static thread_local grid here;

__attribute__((naked, sysv_abi, noipa)) static void switch_stacks(void **from, void *to) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

static void pause(state why) {
    fiber &self = here.all[here.thread.x];
    self.now = why;
    switch_stacks(&self.stack_pointer, here.scheduler);
}

__attribute__((sysv_abi)) static void run_thread() {
    for (;; pause(DONE)) here.kernel(*here.arguments);
}

static void require(bool holds, const char *rule) {
    if (holds) return;
    __builtin_printf("A kernel broke the rule that %s\n", rule);
    __builtin_abort();
}

/* Until it ends, or meets a barrier. GCC 12 for Windows crashes on this function if it has that system's convention. */
__attribute__((sysv_abi)) static state run_warp(unsigned first) {
    fiber *lanes = here.all + first;
    for (;;) {
        for (here.thread.x = first; here.thread.x < first + 32; here.thread.x++) {
            fiber &lane = here.all[here.thread.x];
            switch_stacks(&here.scheduler, lane.stack_pointer);
            require(lane.now == lanes->now, "all of a warp meets each shuffle and barrier");
        }
        if (lanes->now != AT_SHUFFLE) return lanes->now;
        for (int i = 0; i < 32; i++) lanes[i].received = lanes[lanes[i].source].given;
    }
}

__attribute__((sysv_abi)) static void run_block() {
    for (state met = READY; met != DONE;) {
        for (unsigned done = 0; done < here.threads.x; done += 32) {
            state own = run_warp(here.block.x % 2 ? here.threads.x - 32 - done : done);
            require(done == 0 || own == met, "all of a block meets each barrier");
            met = own;
        }
    }
}
} // namespace fibers

/* The blocks go from the last to the first. */
extern "C" void run_grid(void (*kernel)(fibers::operands), const fibers::operands *arguments, unsigned blocks,
                         unsigned threads, char *stacks, unsigned stack_bytes) {
    using namespace fibers;
    fiber all[1024];
    here = {kernel, arguments, {}, {}, {threads}, {blocks}, all};
    for (unsigned i = 0; i < threads; i++) {
        void **top = (void **)(stacks + (i + 1) * stack_bytes);
        top[-2] = (void *)run_thread;
        here.all[i] = {top - 8};
    }
    for (here.block.x = blocks; here.block.x-- > 0;) run_block();
}

#define blockIdx fibers::here.block
#define threadIdx fibers::here.thread
#define blockDim fibers::here.threads
#define gridDim fibers::here.blocks

static inline void __syncthreads() { fibers::pause(fibers::AT_BARRIER); }

template <class T> static T __shfl_sync(unsigned mask, T x, unsigned lane) {
    fibers::require(mask == ~0u && lane < 32, "a shuffle names the whole warp, and one lane of it");
    fibers::fiber &self = fibers::here.all[threadIdx.x];
    memcpy(&self.given, &x, sizeof x);
    self.source = lane;
    fibers::pause(fibers::AT_SHUFFLE);
    memcpy(&x, &self.received, sizeof x);
    return x;
}

/* Only one fiber runs at a time. */
template <class T> static void atomicAdd(T *to, T x) { *to += x; }
template <class T> static T atomicCAS(T *at, T expected, T x) {
    T old = *at;
    if (old == expected) *at = x;
    return old;
}
