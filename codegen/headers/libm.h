// A function that has no vector form calls libm for each lane.

KERNEL $v unary_$v($v x) {
    for (int i = 0; i < $lanes; i++) x[i] = __builtin_$libm(x[i]);
    return x;
}

KERNEL $v binary_$v($v x, $v y) {
    for (int i = 0; i < $lanes; i++) x[i] = __builtin_$libm(x[i], y[i]);
    return x;
}
