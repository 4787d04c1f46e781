// What a program calls round each kernel and phase, so that a sanitizer can see its faults.

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

void __asan_poison_memory_region(const volatile void *start, size_t bytes);
void __asan_unpoison_memory_region(const volatile void *start, size_t bytes);

// Poison is the same for all threads, so kernels take turns.
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

// The pool's caller takes back a part that no worker has started, and one thread cannot race with
// itself. So each part waits for the others to start, in a way that orders none of their accesses.
INLINE void await_other_parts(int parts) {
    static atomic_long arrivals;
    if (parts == 1) return;
    const long everyone = (atomic_fetch_add_explicit(&arrivals, 1, memory_order_relaxed) / parts + 1) * parts;
    while (atomic_load_explicit(&arrivals, memory_order_relaxed) < everyone) sched_yield();
}
