// Calls a program on the CPU.

#define _GNU_SOURCE
#include "convention.h"
#include "launcher.h"
#include "arguments.h"
#include "pacing.h"
#include "pool.h"

enum { MAX_THREADS = 256 };

// Every program in the process shares these workers.
static mailbox boxes[MAX_THREADS - 1];
static int workers;

// A child of fork has none of the threads.
static void forget_workers(void) { workers = 0; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

int fluid_launch(fluid_call *call, uintptr_t values) {
    char *const *const objects = (char *const *)(values + TUPLE_BYTES);
    for (int64_t i = 0; i < call->feeds + call->fetches; i++) {
        void *const data = data_of(objects[i], &call->arguments[i]);
        if (!data) return -1;
        // An unchanged pointer stays in the workers' caches.
        if (call->pointers[i] != data) call->pointers[i] = data;
    }
    for (; workers < call->threads - 1; workers++) hire(&boxes[workers], workers + 1);
    _Static_assert(sizeof call->pacing >= sizeof(pacer), "a call has room for its pacer");
    return run_paced((fluid_entry *)call->entry, (const void *const *)call->pointers,
                     call->pointers + call->feeds, call->state, call->workspace, call->sizes,
                     call->host, (int)call->threads, boxes, (pacer *)call->pacing);
}
