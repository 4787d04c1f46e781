// What some threads reach on nothing but multiply-adds, and on nothing but reads from memory.

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// Enough independent chains to hide the latency of every FMA unit, and few enough for registers.
#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif
enum { ITERATIONS = 4000000, FMA_TRIALS = 20 };
// Several times a large cache. One stream is too few to keep a core's prefetchers busy.
enum { BUFFER_BYTES = 256 << 20, STREAMS = 4, READ_TRIALS = 6 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

typedef struct {
    const vector *data;
    int64_t stream_length;
    // Volatile, so that the compiler can neither fold a loop nor drop it.
    volatile vector operand, result;
} share;

static void *multiply_add(void *argument) {
    share *const own = argument;
    vector factor = own->operand + 0.5f, addend = own->operand + 1.0f, sums[CHAINS];
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = own->operand;
    for (int i = 0; i < ITERATIONS; i++) {
#pragma GCC unroll 24
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + addend;
    }
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) own->result = sums[chain];
    return NULL;
}

static void *read_through(void *argument) {
    share *const own = argument;
    const int64_t length = own->stream_length;
    vector sums[STREAMS] = {0};
    for (int64_t i = 0; i < length; i++) {
#pragma GCC unroll 4
        for (int stream = 0; stream < STREAMS; stream++) sums[stream] += own->data[stream * length + i];
    }
#pragma GCC unroll 4
    for (int stream = 0; stream < STREAMS; stream++) own->result = sums[stream];
    return NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

// The best of several trials, in units of `amount` a second. It is 0 if a thread cannot start.
static double best_rate(void *(*work)(void *), share *shares, int count, double amount, int trials) {
    pthread_t threads[count];
    double best = 0;
    for (int trial = 0; trial < trials; trial++) {
        const double start = now();
        int started = 0;
        while (started < count && !pthread_create(&threads[started], NULL, work, &shares[started])) started++;
        for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
        if (started < count) return 0;
        const double rate = amount / (now() - start);
        if (rate > best) best = rate;
    }
    return best;
}

double fluid_peak_flops(int threads) {
    share shares[threads];
    memset(shares, 0, sizeof shares);
    return best_rate(multiply_add, shares, threads, 2.0 * LANES * CHAINS * ITERATIONS * threads, FMA_TRIALS);
}

double fluid_peak_bandwidth(int threads) {
    vector *const buffer = aligned_alloc(sizeof(vector), BUFFER_BYTES);
    if (!buffer) return 0;
    // Pages that were never written are all one page.
    memset(buffer, 1, BUFFER_BYTES);
    const int64_t each = BUFFER_BYTES / sizeof(vector) / threads;
    share shares[threads];
    for (int i = 0; i < threads; i++) shares[i] = (share){.data = buffer + i * each, .stream_length = each / STREAMS};
    const double rate = best_rate(read_through, shares, threads, BUFFER_BYTES, READ_TRIALS);
    free(buffer);
    return rate;
}
