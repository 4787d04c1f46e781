// Persistent worker threads. The caller of `pool_run` does part 0 of a phase itself and offers each
// other part to a worker. It takes back any part that no worker has started, so a sleeping or
// descheduled worker costs nothing but its help. One caller at a time.

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

enum { MAX_THREADS = 256, YIELD_NANOSECONDS = 20000, SLEEP_NANOSECONDS = 300000 };
enum { IDLE, OFFERED, RUNNING };

// All that a hand-over touches shares one cache line, which no other worker's touches.
typedef struct {
    _Alignas(128) atomic_int state;
    atomic_int sleepers;
    int parts;
    uint64_t float_mode;
    fluid_phase phase;
    const void *frame;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} mailbox;

static mailbox mailboxes[MAX_THREADS];
static int workers;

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
        if (mode != box->float_mode) set_float_mode(mode = box->float_mode);
        box->phase(box->frame, (int)(box - mailboxes), box->parts);
        announce(box, IDLE);
    }
    return NULL;
}

// A child of fork has none of the threads.
static void forget_workers(void) {
    memset(mailboxes, 0, sizeof mailboxes);
    workers = 0;
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

// If a thread cannot start, its offers are simply always taken back.
static void start_workers(int count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (workers < count) {
        mailbox *const box = &mailboxes[++workers];
        pthread_t thread;
        pthread_mutex_init(&box->mutex, NULL);
        pthread_cond_init(&box->changed, NULL);
        if (!pthread_create(&thread, NULL, work, box)) pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void pool_run(const fluid_pool *pool, fluid_phase phase, const void *frame) {
    const int parts = pool->threads;
    const uint64_t mode = float_mode();
    if (workers < parts - 1) start_workers(parts - 1);
    for (int part = 1; part < parts; part++) {
        mailbox *const box = &mailboxes[part];
        box->phase = phase, box->frame = frame, box->parts = parts, box->float_mode = mode;
        announce(box, OFFERED);
    }
    phase(frame, 0, parts);
    for (int part = 1; part < parts; part++) {
        mailbox *const box = &mailboxes[part];
        if (atomic_load(&box->state) == OFFERED && claim(box, IDLE)) phase(frame, part, parts);
    }
    for (int part = 1; part < parts; part++) await(&mailboxes[part], IDLE);
}
