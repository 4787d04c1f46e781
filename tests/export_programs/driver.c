// Runs an export called `model` for STEPS steps. Its ARRAYS arrays are in the files 0, 1 and so on:
// each is read into memory of exactly its size, and written back at the end, as is the state.
// ARGUMENTS is what follows the workspace and the pool in the call.

#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) do { const int status = (call); if (status) return puts(model_message(status)), 1; } while (0)

static model_state state;
static unsigned char saved[MODEL_SAVED_BYTES];

static FILE *numbered(int number, const char *mode) {
    char name[16];
    snprintf(name, sizeof name, "%d", number);
    return fopen(name, mode);
}

int main(void) {
    void *host[ARRAYS], *arrays[ARRAYS];
    size_t sizes[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) {
        FILE *const file = numbered(i, "rb");
        fseek(file, 0, SEEK_END);
        arrays[i] = host[i] = malloc(sizes[i] = ftell(file));
        rewind(file);
        if (fread(host[i], 1, sizes[i], file) != sizes[i] || fclose(file)) abort();
    }
#ifdef ON_GPU
    cudaStream_t stream;
    void *memory, *workspace;
    CHECK(-cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(-cudaMalloc(&memory, MODEL_STATE_BYTES));
    CHECK(-cudaMalloc(&workspace, MODEL_WORKSPACE_BYTES));
    for (int i = 0; i < ARRAYS; i++) {
        CHECK(-cudaMalloc(&arrays[i], sizes[i]));
        CHECK(-cudaMemcpyAsync(arrays[i], host[i], sizes[i], cudaMemcpyHostToDevice, stream));
    }
    CHECK(model_init(&state, model_weights, model_weights_bytes, memory, stream));
    for (int step = 0; step < STEPS; step++) CHECK(model_run(&state, workspace, ARGUMENTS));
    for (int i = 0; i < ARRAYS; i++)
        CHECK(-cudaMemcpyAsync(host[i], arrays[i], sizes[i], cudaMemcpyDeviceToHost, stream));
    CHECK(-cudaStreamSynchronize(stream));
#else
    // Nothing may depend on what these held.
    static model_workspace workspace;
    memset(&workspace, 0xff, sizeof workspace);
    memset(&state, 0xff, sizeof state);
    CHECK(model_init(&state, model_weights, model_weights_bytes));
#ifdef MODEL_THREADS
    static model_pool pool;
    CHECK(model_start_pool(&pool));
    for (int step = 0; step < STEPS; step++) CHECK(model_run(&state, &workspace, &pool, ARGUMENTS));
    model_stop_pool(&pool);
#else
    for (int step = 0; step < STEPS; step++) CHECK(model_run(&state, &workspace, ARGUMENTS));
#endif
#endif
    CHECK(model_save(&state, saved, sizeof saved));
    FILE *const file = fopen("state.safetensors", "wb");
    if (!fwrite(saved, sizeof saved, 1, file) || fclose(file)) abort();
    for (int i = 0; i < ARRAYS; i++) {
        FILE *const result = numbered(i, "wb");
        if (fwrite(host[i], 1, sizes[i], result) != sizes[i] || fclose(result)) abort();
        free(host[i]);
    }
    return 0;
}
