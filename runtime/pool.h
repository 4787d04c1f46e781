// Persistent worker threads. The caller of `run_parts` does part 0 of a phase itself and offers each
// other part to a worker. It takes back any part that no worker has started, so a sleeping or
// descheduled worker costs nothing but its help. One caller at a time. It needs _GNU_SOURCE.

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum { YIELD_NANOSECONDS = 20000, SLEEP_NANOSECONDS = 300000, MOVE_NANOSECONDS = 50000000 };
enum { IDLE, OFFERED, RUNNING };

// One worker. All that a hand-over touches shares one cache line, which no other worker's touches.
typedef struct {
    _Alignas(128) atomic_int state;
    atomic_int sleepers, callers_cpu;
    int part, parts;
    uint64_t float_mode;
    // A null phase ends the worker.
    fluid_phase phase;
    const void *frame;
    int64_t next_move;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} mailbox;

// What generated code takes as its pool. It has a mailbox for each thread but the caller.
typedef struct {
    fluid_pool pool;
    mailbox *boxes;
} crew;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// Rounding and the flushing of subnormals are set for each thread. Workers follow the caller, or a
// result would depend on which thread took a part.
#if defined(__x86_64__)
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3fu; }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
#endif

// Linux may wake a worker on the caller's CPU, and leave the two there for a long time while
// another CPU idles. Such a worker bars that CPU for a moment, which moves it. It does so only now
// and then, since the other CPUs may be busy, and the system then right to move it back.
#ifdef __linux__
static int current_cpu(void) { return sched_getcpu(); }

static void step_aside(mailbox *box, int64_t now) {
    const int cpu = atomic_load_explicit(&box->callers_cpu, memory_order_relaxed);
    if (now < box->next_move || cpu < 0 || cpu != current_cpu()) return;
    box->next_move = now + MOVE_NANOSECONDS;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    cpu_set_t others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static int current_cpu(void) { return -1; }
static void step_aside(mailbox *box, int64_t now) { (void)box, (void)now; }
#endif

// Spins, then spins politely, then sleeps.
static void await(mailbox *box, int state) {
    int64_t start = 0;
    for (unsigned spins = 1; atomic_load_explicit(&box->state, memory_order_acquire) != state; spins++) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
        if (spins % 128) continue;
        const int64_t now = nanoseconds();
        if (!start) start = now;
        if (now - start < YIELD_NANOSECONDS) continue;
        if (state == OFFERED) step_aside(box, now);
        if (now - start < SLEEP_NANOSECONDS) {
            sched_yield();
            continue;
        }
        pthread_mutex_lock(&box->mutex);
        atomic_fetch_add(&box->sleepers, 1);
        if (atomic_load(&box->state) != state) pthread_cond_wait(&box->changed, &box->mutex);
        atomic_fetch_sub(&box->sleepers, 1);
        pthread_mutex_unlock(&box->mutex);
        // The offer may be gone by now, but the next is likely close behind it.
        start = 0;
    }
}

static void announce(mailbox *box, int state) {
    atomic_store(&box->state, state);
    if (!atomic_load(&box->sleepers)) return;
    pthread_mutex_lock(&box->mutex);
    pthread_mutex_unlock(&box->mutex);
    pthread_cond_broadcast(&box->changed);
}

static int claim(mailbox *box, int as) {
    int offered = OFFERED;
    return atomic_compare_exchange_strong(&box->state, &offered, as);
}

static void *work(void *argument) {
    mailbox *const box = argument;
    uint64_t mode = float_mode();
    for (;;) {
        await(box, OFFERED);
        if (!claim(box, RUNNING)) continue;
        if (!box->phase) return NULL;
        if (mode != box->float_mode) set_float_mode(mode = box->float_mode);
        box->phase(box->frame, box->part, box->parts);
        announce(box, IDLE);
    }
}

// Gives 0 or an error number. If the thread cannot start, its offers are always taken back.
static int hire(mailbox *box, int part) {
    *box = (mailbox){.part = part, .callers_cpu = current_cpu(),
                     .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(&box->thread, NULL, work, box);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

__attribute__((unused)) static void dismiss(mailbox *box) {
    box->phase = NULL;
    announce(box, OFFERED);
    pthread_join(box->thread, NULL);
    pthread_cond_destroy(&box->changed);
    pthread_mutex_destroy(&box->mutex);
}

static void run_parts(const fluid_pool *pool, fluid_phase phase, const void *frame) {
    mailbox *const boxes = ((const crew *)pool)->boxes;
    const int parts = pool->threads, cpu = current_cpu();
    const uint64_t mode = float_mode();
    for (int part = 1; part < parts; part++) {
        mailbox *const box = &boxes[part - 1];
        box->phase = phase, box->frame = frame, box->parts = parts, box->float_mode = mode;
        atomic_store_explicit(&box->callers_cpu, cpu, memory_order_relaxed);
        announce(box, OFFERED);
    }
    phase(frame, 0, parts);
    for (int part = 1; part < parts; part++) {
        mailbox *const box = &boxes[part - 1];
        if (atomic_load(&box->state) == OFFERED && claim(box, IDLE)) phase(frame, part, parts);
    }
    for (int part = 1; part < parts; part++) await(&boxes[part - 1], IDLE);
}

// Calls a program on all its threads or on one, as pacing.h decides.
static int run_paced(fluid_entry *entry, const void *const *feeds, void *const *fetches,
                     void *const *state, void *workspace, const int64_t *sizes,
                     const fluid_host *host, int threads, mailbox *boxes, pacer *pacing) {
    const crew team = {{pacing->windows_alone ? 1 : threads, run_parts}, boxes};
    const int64_t start = threads > 1 ? nanoseconds() : 0;
    const int status = entry(feeds, fetches, state, workspace, sizes, &team.pool, host);
    if (start && !status) pace(pacing, nanoseconds() - start);
    return status;
}
