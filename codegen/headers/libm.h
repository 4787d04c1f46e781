// A function that has no vector form calls libm for each lane.

KERNEL $v unary_$v($v x) {
    UNROLL for (int i = 0; i < $lanes; i++) x[i] = LIBM($libm)(x[i]);
    return x;
}

KERNEL $v binary_$v($v x, $v y) {
    UNROLL for (int i = 0; i < $lanes; i++) x[i] = LIBM($libm)(x[i], y[i]);
    return x;
}
