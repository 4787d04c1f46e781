// CUDA's threads on one CPU thread: a fiber each, switched only where they must wait for others.
// Between two such points each runs alone, in ascending order or, with SHIM_ORDER=reverse, in
// descending order. Blocks take the same order. A missing barrier gives one of the two stale data.

#pragma once
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads, blocks)
// Blocks run one after another. In a section of its own, shared memory can be spoiled between them.
#define __shared__ __attribute__((section("shim_shared")))
extern char __start_shim_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_shim_shared[] __attribute__((weak, visibility("hidden")));

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

static dim3 threadIdx, blockIdx;

namespace shim {

// At a power of two apart, the tops of all the stacks would compete for the same few cache lines.
enum { MAX_THREADS = 1024, WARP = 32, STACK_BYTES = (256 << 10) + 4096 + 320 };
enum waiting { READY, AT_BARRIER, AT_SHUFFLE, DONE };

static struct fiber {
    void *resume[5];
    waiting state;
    uint64_t posted, received;
    unsigned partner;
} fibers[MAX_THREADS];
static void *scheduler[5];
static void (*body)(void *);
static void *body_argument;
static unsigned started;

// The builtins switch stacks without the system call that swapcontext makes.
static __attribute__((noinline)) void jump(void **to) { __builtin_longjmp(to, 1); }

static __attribute__((noinline)) void pass(void **from, void **to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void wait(waiting state) {
    fiber &self = fibers[threadIdx.x];
    self.state = state;
    pass(self.resume, scheduler);
}

static void live() {
    for (;;) {
        wait(DONE);
        body(body_argument);
    }
}

static __attribute__((noinline)) void start_fiber(char *stack) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, live, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

static bool all_are(waiting state, unsigned first, unsigned end) {
    while (first < end && fibers[first].state == state) first++;
    return first == end;
}

// Runs a warp as far as it can go without the others.
static void run_warp(unsigned first, unsigned end, bool reverse) {
    for (;;) {
        for (unsigned i = first; i < end; i++) {
            threadIdx.x = reverse ? first + end - 1 - i : i;
            if (fibers[threadIdx.x].state == READY) pass(scheduler, fibers[threadIdx.x].resume);
        }
        if (!all_are(AT_SHUFFLE, first, end)) return;
        for (unsigned i = first; i < end; i++)
            fibers[i].received = fibers[fibers[i].partner].posted, fibers[i].state = READY;
    }
}

// False if threads were left waiting for ones that never came.
static bool run_grid(unsigned blocks, unsigned threads, void (*kernel)(void *), void *argument) {
    const char *const order = getenv("SHIM_ORDER");
    const bool reverse = order && !strcmp(order, "reverse");
    const unsigned warps = (threads + WARP - 1) / WARP;
    body = kernel, body_argument = argument;
    // One mapping for all the stacks: a long test run loads hundreds of libraries.
    static char *const stacks = (char *)malloc((size_t)MAX_THREADS * STACK_BYTES);
    for (; started < threads; started++)
        threadIdx.x = started, start_fiber(stacks + (size_t)started * STACK_BYTES);
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = reverse ? blocks - 1 - block : block;
        memset(__start_shim_shared, 0xff, __stop_shim_shared - __start_shim_shared);
        do {
            for (unsigned i = 0; i < threads; i++) fibers[i].state = READY;
            for (unsigned i = 0; i < warps; i++) {
                const unsigned first = (reverse ? warps - 1 - i : i) * WARP;
                run_warp(first, first + WARP < threads ? first + WARP : threads, reverse);
            }
        } while (all_are(AT_BARRIER, 0, threads));
        if (!all_are(DONE, 0, threads)) return started = 0, false;
    }
    return true;
}

}  // namespace shim

static void __syncthreads() { shim::wait(shim::AT_BARRIER); }

template <typename T> static T __shfl_xor_sync(unsigned mask, T value, int lanes) {
    if (mask != 0xffffffffu || lanes >= shim::WARP) abort();
    shim::fiber &self = shim::fibers[threadIdx.x];
    memcpy(&self.posted, &value, sizeof value);
    self.partner = threadIdx.x ^ lanes;
    shim::wait(shim::AT_SHUFFLE);
    memcpy(&value, &self.received, sizeof value);
    return value;
}
