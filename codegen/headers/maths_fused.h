// Functions that need `fma` to round only once, so that it gives a product's rounding error.

// Adds `b` to `*sum`, and gives what that lost.
INLINE $v add_exactly_$v($v *sum, $v b) {
    const $v a = *sum, taken = (*sum = a + b) - a;
    return (a - (*sum - taken)) + (b - taken);
}

// e^(y log x) in twice the precision, or NaN where that is not enough.
INLINE $v ordinary_pow_$v($v x, $v y) {
    $v e;
    const $v f = log_reduced_$v(x, &e), sum = 2 + f, inverse = 1 / sum, s = f * inverse;
    const $v s_low = (fma_$v(-s, sum, f) - s * (f - (sum - 2))) * inverse;
    $v high = e * ln2_$v(1), low = add_exactly_$v(&high, 2 * s);
    low += add_exactly_$v(&high, s * s * s * log_tail_$v(s * s, 11));
    low += fma_$v(e, ln2_$v(0), 2 * s_low * (1 + s * s));
    const $v product = y * high, product_low = fma_$v(y, low, fma_$v(y, high, -product));
    const $v n = fma_$v(product, splat_$v(1.4426950408889634), shifter_$v()) - shifter_$v();
    $v r = fma_$v(n, -ln2_$v(1), product), result = splat_$v(1);
    const $v r_low = add_exactly_$v(&r, fma_$v(n, -ln2_$v(0), product_low));
    const $v lost = add_exactly_$v(&result, r);
    const $v rest = lost + fma_$v(exp_tail_$v(r, 12), r * r, r_low * result);
    const $m is_exact = (abs_$v(product) < 700) & (abs_$v(y * s) < 3);
    return select_$v(is_exact, ldexp_$v(result + rest, n), splat_$v(__builtin_nan("")));
}

// The quotient may have been rounded up to a whole number. libm takes the lanes where it is huge.
KERNEL $v fmod_$v($v x, $v y) {
    const $v size = abs_$v(y), times = floor_$v(abs_$v(x) / size);
    const $v left = fma_$v(-times, size, abs_$v(x));
    const $m is_done = (times < 0x1p22f) & (size < __builtin_inff());
    $v r = copysign_$v(select_$v(left < 0, left + size, left), x);
    if (any_lane_$m(~is_done))
        for (int i = 0; i < $lanes; i++) if (!is_done[i]) r[i] = LIBM($libm)(x[i], y[i]);
    return r;
}
