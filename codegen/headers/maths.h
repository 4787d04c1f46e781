// Elementary functions of float vectors, within a few units in the last place. All keep NaN.
// BY_TYPE chooses between a number for f32 and one for f64.

INLINE $v clamp_$v($v x, $s low, $s high) {
    return minimum_$v(maximum_$v(x, splat_$v(low)), splat_$v(high));
}

INLINE $v horner_$v($v x, const $s *coefficients, int count) {
    $v sum = splat_$v(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) sum = fma_$v(sum, x, splat_$v(coefficients[i]));
    return sum;
}

INLINE $v copysign_$v($v magnitude, $v sign) {
    return ($v)(($u)magnitude | (($u)sign & ($u)splat_$v(-0.0)));
}

// Adding this rounds a number of ordinary size to a whole one, and leaves that in the low bits.
INLINE $v shifter_$v(void) { return splat_$v(BY_TYPE($s, 0x1.8p23, 0x1.8p52)); }

// 2^n, for a whole n that gives a normal number.
INLINE $v exp2_whole_$v($v n) {
    const $v biased = n + (shifter_$v() + BY_TYPE($s, 127, 1023));
    return ($v)(($u)biased << (int)BY_TYPE($s, 23, 52));
}

// x * 2^n in two steps, so that subnormal and overflowing results come out right.
INLINE $v ldexp_$v($v x, $v n) {
    const $v half = (n * 0.5f + shifter_$v()) - shifter_$v();
    return x * exp2_whole_$v(half) * exp2_whole_$v(n - half);
}

// Two parts that add up to ln 2. The leading part times any exponent is exact.
INLINE $v ln2_$v(int is_leading) {
    return splat_$v(is_leading ? BY_TYPE($s, 0x1.62e4p-1, 0x1.62e42ffp-1)
                               : BY_TYPE($s, 1.42860682e-6, -0x1.718432a1b0e26p-35));
}

// (e^r - 1 - r) / r^2 by up to 12 terms of its Taylor series, for r within half of ln 2.
INLINE $v exp_tail_$v($v r, int terms) {
    static const $s series[] = {
        1 / 6227020800., 1 / 479001600., 1 / 39916800., 1 / 3628800., 1 / 362880., 1 / 40320.,
        1 / 5040., 1 / 720., 1 / 120., 1 / 24., 1 / 6., 1 / 2.};
    return horner_$v(r, series + 12 - terms, terms);
}

// Writes x as n ln 2 + r, and gives e^r - 1.
INLINE $v expm1_reduced_$v($v x, $v *n) {
    *n = fma_$v(x, splat_$v(1.4426950408889634), shifter_$v()) - shifter_$v();
    const $v r = fma_$v(*n, -ln2_$v(0), fma_$v(*n, -ln2_$v(1), x));
    return fma_$v(exp_tail_$v(r, BY_TYPE($s, 6, 12)), r * r, r);
}

INLINE $v exp_$v($v x) {
    $v n;
    x = clamp_$v(x, BY_TYPE($s, -104, -746), BY_TYPE($s, 89, 710));
    const $v fraction = 1 + expm1_reduced_$v(x, &n);
    return ldexp_$v(fraction, n);
}

// Working with half of 2^n keeps the largest n in range.
INLINE $v expm1_$v($v x) {
    $v n;
    x = clamp_$v(x, BY_TYPE($s, -20, -40), BY_TYPE($s, 89, 710));
    const $v fraction = expm1_reduced_$v(x, &n), half = exp2_whole_$v(n - 1);
    return select_$v(n == 0, copysign_$v(abs_$v(fraction), x), 2 * fma_$v(half, fraction, half - 0.5f));
}

INLINE $v tanh_$v($v x) {
    $v n;
    const $v fraction = expm1_reduced_$v(minimum_$v(2 * abs_$v(x), splat_$v(BY_TYPE($s, 20, 40))), &n);
    const $v power = exp2_whole_$v(n), grown = fma_$v(power, fraction, power - 1);
    return copysign_$v(grown / (grown + 2), x);
}

// Writes a positive x as 2^e (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)). Gives f.
INLINE $v log_reduced_$v($v x, $v *e) {
    const int digits = BY_TYPE($s, 23, 52);
    const $m subnormal = x < BY_TYPE($s, 0x1p-126, 0x1p-1022);
    const $u least = ($u)splat_$v(0.7071067811865476);
    const $u bits = ($u)select_$v(subnormal, x * 0x1p56f, x) - least;
    const $m exponent = (($m)bits >> digits) - (subnormal & 56);
    *e = ($v)(($m)shifter_$v() + exponent) - shifter_$v();
    return ($v)(bits - (bits >> digits << digits) + least) - 1;
}

// (2 atanh(s) - 2s) / s^3 by up to 11 terms of its series, given s^2.
INLINE $v log_tail_$v($v square, int terms) {
    static const $s series[] = {2 / 23., 2 / 21., 2 / 19., 2 / 17., 2 / 15., 2 / 13., 2 / 11.,
                                2 / 9., 2 / 7., 2 / 5., 2 / 3.};
    return horner_$v(square, series + 11 - terms, terms);
}

// log(1 + f) is 2 atanh(s), with s = f / (2 + f), and 2s = f - sf.
INLINE $v log_$v($v x) {
    $v e;
    const $v f = log_reduced_$v(x, &e), s = f / (2 + f);
    const $v near_one = fma_$v(s, s * s * log_tail_$v(s * s, BY_TYPE($s, 4, 11)) - f, f);
    const $v y = fma_$v(e, ln2_$v(1), fma_$v(e, ln2_$v(0), near_one));
    const $v edge = select_$v(x == 0, splat_$v(-__builtin_inff()), ($v)(($m)x | (x < 0)));
    return select_$v((x > 0) & (x < __builtin_inff()), y, edge);
}

// The second term puts back what rounding 1 + x lost.
INLINE $v log1p_$v($v x) {
    const $v sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return select_$v(x == 0, x, log_$v(sum) + select_$v(lost == lost, lost, splat_$v(0)));
}

INLINE $v erf_$v($v x) {
    const $v size = minimum_$v(abs_$v(x), splat_$v(BY_TYPE($s, 4, 6)));
    const $v small = size * erf_ratio_$v(size * size), large = 1 - exp_$v(log_erfc_$v(size - 1));
    return copysign_$v(select_$v(size < 1, small, large), x);
}

// Far from 0 the reduction in `sine` would lose digits, so libm takes those lanes.
KERNEL $v far_sine_$v($v y, $v x, $m is_far, int quarters) {
    for (int i = 0; i < $lanes; i++)
        if (is_far[i]) y[i] = quarters ? BY_TYPE($s, LIBM(cosf)(x[i]), LIBM(cos)(x[i]))
                                       : BY_TYPE($s, LIBM(sinf)(x[i]), LIBM(sin)(x[i]));
    return y;
}

INLINE $v sin_$v($v x) {
    const $v y = sine_$v(x, 0);
    const $m is_far = abs_$v(x) > 0x1p20f;
    return any_lane_$m(is_far) ? far_sine_$v(y, x, is_far, 0) : y;
}

INLINE $v cos_$v($v x) {
    const $v y = sine_$v(x, 1);
    const $m is_far = abs_$v(x) > 0x1p20f;
    return any_lane_$m(is_far) ? far_sine_$v(y, x, is_far, 1) : y;
}

// Zeros, infinities, NaN and whatever `ordinary_pow` cannot do exactly enough go to libm.
KERNEL $v pow_$v($v x, $v y) {
    const $v size = abs_$v(x), whole = abs_$v(y) + shifter_$v();
    const $m is_whole = (whole - shifter_$v() == abs_$v(y)) & (abs_$v(y) < 0x1p22f);
    $v power = ordinary_pow_$v(size, y);
    const $m is_done = (size > 0) & (size < __builtin_inff()) & ((x > 0) | is_whole) & (power == power);
    power = copysign_$v(power, ($v)(($u)x & ($u)whole << (8 * sizeof($s) - 1)));
    if (any_lane_$m(~is_done))
        for (int i = 0; i < $lanes; i++) if (!is_done[i]) power[i] = LIBM($libm)(x[i], y[i]);
    return power;
}
