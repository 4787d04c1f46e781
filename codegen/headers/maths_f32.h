// The parts of maths.h that are particular to f32.

// A fit of erf(x) / x in x^2, on [0, 1].
INLINE $v erf_ratio_$v($v square) {
    static const float fit[] = {7.87587511e-5f, -8.0168643e-4f, 5.18908743e-3f, -0.026854212f,
                                0.112835947f, -0.376126267f, 1.12837917f};
    return horner_$v(square, fit, 7);
}

// A fit of log(erfc(1 + x)), on [0, 3].
INLINE $v log_erfc_$v($v x) {
    static const float fit[] = {1.67878285e-4f, -1.76502812e-3f, 9.81664777e-3f, -0.04146204f,
                                -0.843126707f, -2.63896622f, -1.84960552f};
    return horner_$v(x, fit, 7);
}

INLINE $v sine_$v($v x, int quarters) {
    return join_$v(sine_$wide(widen_$v(x, 0), quarters), sine_$wide(widen_$v(x, 1), quarters));
}

INLINE $v ordinary_pow_$v($v x, $v y) {
    $v e;
    const $v f = log_reduced_$v(x, &e);
    return join_$v(rough_pow_$wide(widen_$v(f, 0), widen_$v(e, 0), widen_$v(y, 0)),
                   rough_pow_$wide(widen_$v(f, 1), widen_$v(e, 1), widen_$v(y, 1)));
}
