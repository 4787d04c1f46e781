// Calls a program on the CPU.

#define _POSIX_C_SOURCE 200809L
#include "convention.h"
#include "launcher.h"
#include "arguments.h"
#include "pacing.h"
#include "pool.h"

int fluid_launch(fluid_call *call, uintptr_t values) {
    char *const *const objects = (char *const *)(values + TUPLE_BYTES);
    for (int64_t i = 0; i < call->feeds + call->fetches; i++) {
        void *const data = data_of(objects[i], &call->arguments[i]);
        if (!data) return -1;
        // An unchanged pointer stays in the workers' caches.
        if (call->pointers[i] != data) call->pointers[i] = data;
    }
    const fluid_pool pool = {call->pacing.windows_alone ? 1 : (int)call->threads, pool_run};
    fluid_entry *const entry = (fluid_entry *)call->entry;
    const int64_t start = call->threads > 1 ? nanoseconds() : 0;
    const int status = entry((const void *const *)call->pointers, call->pointers + call->feeds,
                             call->state, call->workspace, call->sizes, &pool, call->host);
    if (start && !status) pace(&call->pacing, nanoseconds() - start);
    return status;
}
