// Sums over ranks. MPI may hang or corrupt memory if ranks start collectives that do not match, so
// none starts until a roll call has shown that all are about to do the same.

#define _POSIX_C_SOURCE 200809L
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "host.h"
#include "exchange.h"

// A handle is an int in MPICH and a pointer in Open MPI. Either is passed as this is.
typedef uintptr_t handle;
typedef int iallgather(const void *, int, handle, void *, int, handle, handle, handle *request);
typedef int iallreduce(intptr_t, void *, int, handle, handle, handle, handle *request);
typedef int allreduce(intptr_t, void *, int, handle, handle, handle);
typedef int test(handle *request, int *is_done, void *status);

enum { YIELD_NANOSECONDS = 20000, NAP_AFTER_NANOSECONDS = 5000000, LONGEST_NAP = 1000000 };

typedef struct {
    void *data;
    int count, type;
    handle request;
} exchange;

typedef struct {
    struct fluid_host callbacks;
    fluid_world *world;
    uint64_t digest;
    int blocks, is_agreed;
    handle roll_call;
    // How many exchanges the program has offered, how many MPI has been given, and how many ended.
    int offered, started, finished;
    exchange exchanges[];
} session;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int status_of(const fluid_world *world) { return world->fault ? FLUID_RANKS_FAILED : 0; }

static int is_done(fluid_world *world, handle *request) {
    int done = 0;
    int64_t status[8];
    if (!world->fault) world->fault = ((test *)world->test)(request, &done, status);
    return done && !world->fault;
}

// MPI's own wait spins, and never gives up. This one lets ranks that share a core run, and naps if
// all that it waits for is that another rank arrives.
static void idle(fluid_world *world, int64_t since, int may_nap) {
    const int64_t waited = nanoseconds() - since;
    if (world->patience && waited > world->patience && !world->fault) world->fault = FLUID_TIMED_OUT;
    if (may_nap && waited > NAP_AFTER_NANOSECONDS) {
        const struct timespec nap = {0, waited / 64 < LONGEST_NAP ? waited / 64 : LONGEST_NAP};
        nanosleep(&nap, NULL);
    } else if (waited > YIELD_NANOSECONDS) {
        sched_yield();
    }
}

static void call_roll(fluid_world *world, fluid_answer own, handle *request) {
    if (world->fault) return;
    world->own = own;
    world->fault = ((iallgather *)world->iallgather)(&world->own, sizeof own, world->byte, world->answers,
                                                     sizeof own, world->byte, world->roll_calls, request);
}

static int all_agree(fluid_world *world, handle *request) {
    if (!is_done(world, request)) return 0;
    for (int rank = 0; rank < world->size; rank++)
        if (world->answers[rank].check || world->answers[rank].digest != world->own.digest)
            world->fault = FLUID_DISAGREED;
    return !world->fault;
}

static void send(fluid_world *world, exchange *each, int blocks) {
    const handle type = world->types[each->type];
    world->fault = blocks ? ((allreduce *)world->allreduce)(world->in_place, each->data, each->count, type,
                                                            world->sum, world->payloads)
                          : ((iallreduce *)world->iallreduce)(world->in_place, each->data, each->count, type,
                                                              world->sum, world->payloads, &each->request);
}

int fluid_roll_call(fluid_world *world, uint64_t digest, int64_t check) {
    handle request = 0;
    call_roll(world, (fluid_answer){digest, check}, &request);
    for (const int64_t since = nanoseconds(); !world->fault && !all_agree(world, &request);)
        idle(world, since, 1);
    return status_of(world);
}

int fluid_sum(fluid_world *world, void *data, int count, int type) {
    exchange only = {data, count, type, 0};
    if (!world->fault) send(world, &only, 0);
    for (const int64_t since = nanoseconds(); !world->fault && !is_done(world, &only.request);)
        idle(world, since, 0);
    return status_of(world);
}

static void open_call(const struct fluid_host *host) {
    session *const call = (session *)host;
    call->is_agreed = call->offered = call->started = call->finished = 0;
}

// It never waits for the roll call: a rank that is ahead goes on with its backward pass.
static void advance(const struct fluid_host *host) {
    session *const call = (session *)host;
    fluid_world *const world = call->world;
    if (call->finished == call->offered) return;
    if (!call->is_agreed && !(call->is_agreed = all_agree(world, &call->roll_call))) return;
    while (!world->fault && call->started < call->offered)
        send(world, &call->exchanges[call->started++], call->blocks);
    while (call->finished < call->started &&
           (call->blocks || is_done(world, &call->exchanges[call->finished].request)))
        call->finished++;
}

static int start(const struct fluid_host *host, int number, void *data, int count, int type) {
    session *const call = (session *)host;
    if (!number) call_roll(call->world, (fluid_answer){call->digest, 0}, &call->roll_call);
    call->exchanges[call->offered++] = (exchange){data, count, type, 0};
    advance(host);
    return status_of(call->world);
}

static int finish(const struct fluid_host *host, int number) {
    session *const call = (session *)host;
    for (const int64_t since = nanoseconds(); !call->world->fault && call->finished <= number;) {
        idle(call->world, since, !call->is_agreed);
        advance(host);
    }
    return status_of(call->world);
}

struct fluid_host *fluid_host_new(fluid_world *world, uint64_t digest, int exchanges, int blocks) {
    session *const call = calloc(1, sizeof(session) + exchanges * sizeof(exchange));
    if (!call) return NULL;
    call->callbacks = (struct fluid_host){open_call, start, finish, advance};
    call->world = world, call->digest = digest, call->blocks = blocks;
    return &call->callbacks;
}

void fluid_host_free(struct fluid_host *host) { free(host); }

int fluid_host_has_started(const struct fluid_host *host) { return ((const session *)host)->offered > 0; }
