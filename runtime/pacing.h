// Whether a short step is worth sharing. That changes as a machine runs: a host may put two virtual
// cores far apart, or on one real core. No result depends on the thread count, so a call
// simply uses whichever of one thread and all threads has lately been faster.

enum {
    // A window is long enough for workers to wake and caches to fill. Its best call stands for it.
    WINDOW_CALLS = 16,
    WINDOW_NANOSECONDS = 500000,
    // After this many windows alone, the threads get another try.
    PATIENCE = 32,
    // A longer step always gains from threads, and trying it alone would cost too much.
    LONG_STEP_NANOSECONDS = 500000
};

// Times in nanoseconds: the current window's, and the latest on one thread and on all.
typedef struct {
    int64_t calls, spent, best, alone, together, windows_alone;
} pacer;

static void pace(pacer *pacing, int64_t elapsed) {
    if (!pacing->calls++ || elapsed < pacing->best) pacing->best = elapsed;
    if ((pacing->spent += elapsed) < WINDOW_NANOSECONDS || pacing->calls < WINDOW_CALLS) return;
    pacing->calls = pacing->spent = 0;
    if (pacing->windows_alone) {
        pacing->alone = pacing->best;
        pacing->windows_alone = pacing->alone < pacing->together ? pacing->windows_alone - 1 : 0;
    } else {
        pacing->together = pacing->best;
        if (pacing->together > pacing->alone && pacing->together < LONG_STEP_NANOSECONDS)
            pacing->windows_alone = PATIENCE;
    }
}
