// Whether a short step is worth sharing. That changes as a machine runs: a host may put two virtual
// cores far apart, or on one real core. No result depends on the thread count, so a call
// simply uses whichever of one thread and all threads has lately been faster.

enum {
    // A window is long enough for workers to wake and caches to fill. Its best call stands for it.
    WINDOW_CALLS = 16,
    WINDOW_NANOSECONDS = 500000,
    // The threads get another try after one window alone, since they may have been slow only while
    // they woke. The wait doubles each time that they lose, up to this many windows.
    PATIENCE = 32,
    // A longer step always gains from threads, and trying it alone would cost too much.
    LONG_STEP_NANOSECONDS = 500000
};

// Times in nanoseconds: the current window's, and the latest on one thread and on all.
typedef struct {
    int64_t calls, spent, best, alone, together, windows_alone, patience;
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
        const int has_lost = pacing->together > pacing->alone && pacing->together < LONG_STEP_NANOSECONDS;
        const int64_t longer = pacing->patience ? 2 * pacing->patience : 1;
        pacing->windows_alone = pacing->patience = !has_lost ? 0 : longer < PATIENCE ? longer : PATIENCE;
    }
}
