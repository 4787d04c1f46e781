// Runs a program that fluid-opt emitted, on the real thread pool, with no Python.
// Usage: driver STEPS THREADS FILE... Each file is one buffer, named feed*, fetch* or state*, in
// order. It is read into memory of exactly its size, and written back at the end.

#define _GNU_SOURCE
#include "program.c"
#include "pacing.h"
#include "pool.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_BUFFERS = 512, MAX_THREADS = 8 };

static void *allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 64, bytes)) abort();
    return memory;
}

int main(int count, char **arguments) {
    static void *buffers[MAX_BUFFERS], *feeds[MAX_BUFFERS], *fetches[MAX_BUFFERS], *state[MAX_BUFFERS];
    static size_t sizes[MAX_BUFFERS];
    void **feed = feeds, **fetch = fetches, **persistable = state;
    for (int i = 3; i < count; i++) {
        FILE *const file = fopen(arguments[i], "rb");
        fseek(file, 0, SEEK_END);
        buffers[i] = allocate(sizes[i] = ftell(file));
        rewind(file);
        if (fread(buffers[i], 1, sizes[i], file) != sizes[i]) abort();
        fclose(file);
        if (strstr(arguments[i], "feed")) *feed++ = buffers[i];
        else if (strstr(arguments[i], "fetch")) *fetch++ = buffers[i];
        else *persistable++ = buffers[i];
    }
    static mailbox boxes[MAX_THREADS];
    const crew team = {{atoi(arguments[2]), run_parts}, boxes};
    for (int part = 1; part < team.pool.threads; part++) if (hire(&boxes[part - 1], part)) abort();
    void *const workspace = allocate(FLUID_ARENA_BYTES + team.pool.threads * FLUID_SCRATCH_BYTES);
    for (int step = 0; step < atoi(arguments[1]); step++) {
        if (fluid_main((const void *const *)feeds, fetches, state, workspace, NULL, &team.pool, NULL)) abort();
        // Now and then the workers have gone to sleep.
        if (step % 2) nanosleep(&(struct timespec){0, 4 * SLEEP_NANOSECONDS}, NULL);
    }
    for (int i = 3; i < count; i++) {
        FILE *const file = fopen(arguments[i], "wb");
        fwrite(buffers[i], 1, sizes[i], file);
        fclose(file);
    }
    for (int part = 1; part < team.pool.threads; part++) dismiss(&boxes[part - 1]);
    free(workspace);
    return 0;
}
