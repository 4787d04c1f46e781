// Elementary functions of f32 vectors, within a few units in the last place. All keep NaN.

INLINE $v clamp_$v($v x, float low, float high) {
    return minimum_$v(maximum_$v(x, splat_$v(low)), splat_$v(high));
}

INLINE $v horner_$v($v x, const float *coefficients, int count) {
    $v sum = splat_$v(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) sum = fma_$v(sum, x, splat_$v(coefficients[i]));
    return sum;
}

INLINE $v copysign_$v($v magnitude, $v sign) {
    return ($v)(($u)magnitude | (($u)sign & 0x80000000u));
}

// 2^n for a whole n in [-126, 127]. Adding 1.5 * 2^23 leaves n in the low bits.
INLINE $v exp2_whole_$v($v n) { return ($v)(($u)(n + (0x1.8p23f + 127)) << 23); }

// x * 2^n in two steps, so that subnormal and overflowing results come out right.
INLINE $v ldexp_$v($v x, $v n) {
    const $v half = (n * 0.5f + 0x1.8p23f) - 0x1.8p23f;
    return x * exp2_whole_$v(half) * exp2_whole_$v(n - half);
}

// Writes x as n ln 2 + r, and gives e^r - 1 by its Taylor series. ln 2 is split so that its
// leading part times n is exact.
INLINE $v expm1_reduced_$v($v x, $v *n) {
    static const float series[] = {1 / 5040.f, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f};
    *n = fma_$v(x, splat_$v(1.44269504f), splat_$v(0x1.8p23f)) - 0x1.8p23f;
    $v r = fma_$v(*n, splat_$v(-0x1.62e4p-1f), x);
    r = fma_$v(*n, splat_$v(-1.42860682e-6f), r);
    return fma_$v(horner_$v(r, series, 6), r * r, r);
}

INLINE $v exp_$v($v x) {
    $v n;
    const $v fraction = 1 + expm1_reduced_$v(clamp_$v(x, -104, 89), &n);
    return ldexp_$v(fraction, n);
}

// Working with half of 2^n keeps the largest n in range.
INLINE $v expm1_$v($v x) {
    $v n;
    const $v fraction = expm1_reduced_$v(clamp_$v(x, -20, 89), &n), half = exp2_whole_$v(n - 1);
    return select_$v(n == 0, copysign_$v(abs_$v(fraction), x), 2 * fma_$v(half, fraction, half - 0.5f));
}

INLINE $v tanh_$v($v x) {
    $v n;
    const $v fraction = expm1_reduced_$v(minimum_$v(2 * abs_$v(x), splat_$v(20)), &n);
    const $v power = exp2_whole_$v(n), grown = fma_$v(power, fraction, power - 1);
    return copysign_$v(grown / (grown + 2), x);
}

// Writes x as 2^e (1 + f) with 1 + f in [sqrt(1/2), sqrt(2)). Then log(1 + f) is 2 atanh(s), with
// s = f / (2 + f), and 2s = f - sf.
INLINE $v log_$v($v x) {
    static const float series[] = {2 / 9.f, 2 / 7.f, 2 / 5.f, 2 / 3.f};
    const $m subnormal = x < 0x1p-126f;
    const $u bits = ($u)select_$v(subnormal, x * 0x1p24f, x) - 0x3f3504f3u;
    const $v e = CONVERT($v, (($m)bits >> 23) - (subnormal & 24));
    const $v f = ($v)((bits & 0x7fffffu) + 0x3f3504f3u) - 1, s = f / (2 + f);
    const $v near_one = fma_$v(s, s * s * horner_$v(s * s, series, 4) - f, f);
    const $v y = fma_$v(e, splat_$v(0x1.62e4p-1f), fma_$v(e, splat_$v(1.42860682e-6f), near_one));
    const $v edge = select_$v(x == 0, splat_$v(-__builtin_inff()), ($v)(($m)x | (x < 0)));
    return select_$v((x > 0) & (x < __builtin_inff()), y, edge);
}

// The second term puts back what rounding 1 + x lost.
INLINE $v log1p_$v($v x) {
    const $v sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return select_$v(x == 0, x, log_$v(sum) + select_$v(lost == lost, lost, splat_$v(0)));
}

// Fits of erf(x) / x in x^2 on [0, 1], and of log(erfc(x)) in x - 1 on [1, 4].
INLINE $v erf_$v($v x) {
    static const float near[] = {7.87587511e-5f, -8.0168643e-4f, 5.18908743e-3f, -0.026854212f,
                                 0.112835947f, -0.376126267f, 1.12837917f};
    static const float far[] = {1.67878285e-4f, -1.76502812e-3f, 9.81664777e-3f, -0.04146204f,
                                -0.843126707f, -2.63896622f, -1.84960552f};
    const $v size = minimum_$v(abs_$v(x), splat_$v(4));
    const $v small = size * horner_$v(size * size, near, 7);
    const $v large = 1 - exp_$v(horner_$v(size - 1, far, 7));
    return copysign_$v(select_$v(size < 1, small, large), x);
}
