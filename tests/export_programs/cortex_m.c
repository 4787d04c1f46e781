// The least that a Cortex-M needs in order to reach newlib's start-up code.

void _start(void);

static void reset(void) {
    // Turns the floating-point unit on.
    *(volatile unsigned *)0xe000ed88 |= 0xfu << 20;
    _start();
}

__attribute__((section(".vectors"), used)) static const struct {
    unsigned stack;
    void (*reset)(void);
} vectors = {0x20400000, reset};
