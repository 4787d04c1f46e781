// Uses two exports from C++. `train` is a threaded step on up to 256 rows, with its weights in a
// file. `predict` is the same network, with weights that can be set.

#include "predict.h"
#include "train.h"

#include <cassert>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <thread>
#include <utility>

enum { ROWS = TRAIN_MAX_ROWS, STEPS = 6 };

alignas(TRAIN_ALIGNMENT) static unsigned char weights[TRAIN_WEIGHTS_CAPACITY + 1];
static size_t weights_bytes;
static float x[TRAIN_IN_X_COUNT];
static int64_t y[TRAIN_IN_Y_COUNT];

struct trainer {
    train_state state;
    train_workspace workspace;
    train_pool pool;
    float loss;

    int step(int64_t rows = ROWS, bool has_pool = false) {
        return train_run(&state, &workspace, has_pool ? &pool : nullptr, rows, x, y, &loss);
    }

    void learn(bool has_pool) {
        assert(!train_init(&state, weights, weights_bytes) && !train_start_pool(&pool));
        for (int i = 0; i < STEPS; i++) {
            assert(!step(ROWS, has_pool));
            // Long enough for the workers to fall asleep.
            if (i % 2) std::this_thread::sleep_for(std::chrono::milliseconds(3));
        }
        train_stop_pool(&pool);
    }

    bool equals(const trainer &other) const { return !memcmp(&state, &other.state, sizeof state); }
};

static trainer first, second, alone;

static void bad_weights_are_refused() {
    assert(first.step() == TRAIN_NOT_INITIALIZED);
    assert(train_init(&first.state, nullptr, 0) == TRAIN_BAD_POINTER);
    assert(train_init(&first.state, weights + 1, weights_bytes) == TRAIN_BAD_POINTER);
    assert(train_init(&first.state, predict_weights, predict_weights_bytes) == TRAIN_OTHER_MODEL);
    for (size_t bytes : {size_t(0), size_t(63), weights_bytes - 1, weights_bytes + 1})
        assert(train_init(&first.state, weights, bytes) == TRAIN_DAMAGED);
    weights[weights_bytes / 2] ^= 1;
    assert(train_init(&first.state, weights, weights_bytes) == TRAIN_DAMAGED);
    weights[weights_bytes / 2] ^= 1;
    assert(first.step() == TRAIN_NOT_INITIALIZED);
}

static void instances_run_at_once() {
    std::thread other([] { second.learn(true); });
    first.learn(true);
    other.join();
    alone.learn(false);
    assert(first.equals(alone) && second.equals(alone));
}

static void a_failed_call_changes_nothing() {
    assert(first.step(0) == TRAIN_BAD_SIZE && first.step(ROWS + 1) == TRAIN_BAD_SIZE);
    assert(first.step(ROWS, true) == TRAIN_NOT_INITIALIZED);
    assert(train_run(&first.state, &first.workspace, nullptr, 1, x, y, nullptr) == TRAIN_BAD_POINTER);
    y[ROWS - 1] = 10;
    const int status = first.step();
    assert(status >= TRAIN_OUT_OF_RANGE);
    puts(train_message(status));
    y[ROWS - 1] = 0;
    assert(train_set(&first.state, "absent", x, 4) == TRAIN_UNKNOWN_VARIABLE);
    assert(train_set(&first.state, "w1", x, 4) == TRAIN_WRONG_LENGTH);
    assert(first.equals(alone));
    assert(!strcmp(train_message(-1), "unknown status") && !strcmp(train_message(99), "unknown status"));
}

static void a_saved_state_resumes() {
    static unsigned char file[TRAIN_SAVED_BYTES], other[PREDICT_SAVED_BYTES];
    static predict_state predictor;
    assert(train_save(&first.state, file, sizeof file - 1) == TRAIN_WRONG_LENGTH);
    assert(!train_save(&first.state, file, sizeof file));
    assert(!predict_init(&predictor, predict_weights, predict_weights_bytes));
    assert(!predict_save(&predictor, other, sizeof other));
    assert(!second.step() && !second.equals(first));
    assert(train_load(&first.state, other, sizeof other) == TRAIN_OTHER_MODEL);
    assert(train_load(&first.state, file, sizeof file - 1) == TRAIN_DAMAGED);
    file[sizeof file / 2] ^= 1;
    assert(train_load(&first.state, file, sizeof file) == TRAIN_DAMAGED && first.equals(alone));
    file[sizeof file / 2] ^= 1;
    assert(!train_load(&second.state, file, sizeof file) && second.equals(first));
}

// Prints what the learned weights give for the first row.
static void weights_pass_between_models() {
    static predict_state state;
    static predict_workspace workspace;
    static float tensor[64 * 70], scores[PREDICT_OUT_RESULT_COUNT];
    assert(!predict_init(&state, predict_weights, predict_weights_bytes));
    assert(!train_set_learning_rate(&first.state, 0.5) && !first.step(3));
    for (auto [name, count] : {std::pair("w1", 64 * 70), std::pair("w2", 70 * 10)}) {
        assert(!train_get(&first.state, name, tensor, count * sizeof(float)));
        assert(!predict_set(&state, name, tensor, count * sizeof(float)));
    }
    assert(!predict_run(&state, &workspace, x, scores));
    for (float score : scores) printf("%.9g ", score);
}

int main() {
    FILE *const file = fopen("train.weights", "rb");
    weights_bytes = fread(weights, 1, sizeof weights, file);
    fclose(file);
    for (int i = 0; i < TRAIN_IN_X_COUNT; i++) x[i] = i % 7 / 8.0f;
    for (int i = 0; i < ROWS; i++) y[i] = i % 3;
    bad_weights_are_refused();
    instances_run_at_once();
    a_failed_call_changes_nothing();
    a_saved_state_resumes();
    weights_pass_between_models();
}
