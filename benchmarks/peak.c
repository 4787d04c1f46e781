// Prints the f32 FLOP/s that the given number of threads reach on nothing but multiply-adds.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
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
enum { ITERATIONS = 10000000, TRIALS = 20 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

// Volatile, so that the compiler can neither fold the loop nor drop it.
static _Thread_local volatile vector operand, result;

static void *multiply_add(void *unused) {
  vector factor = operand + 0.5f, addend = operand + 1.0f, sums[CHAINS];
#pragma GCC unroll 24
  for (int chain = 0; chain < CHAINS; chain++) sums[chain] = operand;
  for (int i = 0; i < ITERATIONS; i++) {
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + addend;
  }
#pragma GCC unroll 24
  for (int chain = 0; chain < CHAINS; chain++) result = sums[chain];
  return unused;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  int count = argc > 1 ? atoi(argv[1]) : 1;
  pthread_t threads[count];
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    double start = now();
    for (int i = 0; i < count; i++)
      if (pthread_create(&threads[i], NULL, multiply_add, NULL)) return 1;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    double rate = 2.0 * LANES * CHAINS * ITERATIONS * count / (now() - start);
    if (rate > best) best = rate;
  }
  printf("%.0f\n", best);
  return 0;
}
