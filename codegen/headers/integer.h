// Integer arithmetic as NumPy does it: it wraps, and no division traps.

INLINE $v add_$v($v a, $v b) { return ($v)(($u)a + ($u)b); }

INLINE $v subtract_$v($v a, $v b) { return ($v)(($u)a - ($u)b); }

INLINE $v multiply_$v($v a, $v b) { return ($v)(($u)a * ($u)b); }

INLINE $v fma_$v($v a, $v b, $v c) { return add_$v(multiply_$v(a, b), c); }

INLINE $v maximum_$v($v a, $v b) { return select_$v(a < b, b, a); }

INLINE $v minimum_$v($v a, $v b) { return select_$v(a > b, b, a); }

INLINE $v abs_$v($v x) { return select_$v(x < 0, subtract_$v(splat_$v(0), x), x); }

// Dividing by 0 or -1 is multiplying by it.
INLINE $v divide_$v($v a, $v b) {
    const $m traps = (b == 0) | (b == -1);
    return select_$v(traps, multiply_$v(a, b), a / select_$v(traps, splat_$v(1), b));
}

INLINE $v fmod_$v($v a, $v b) { return a % select_$v((b == 0) | (b == -1), splat_$v(1), b); }

// C leaves a count outside the width undefined. Here it shifts every bit out.
INLINE $v shift_left_$v($v x, $v count) {
    const $s last = 8 * sizeof($s) - 1;
    return ($v)(($u)x << ($u)(count & last)) & ((count & ~last) == 0);
}

INLINE $v shift_right_$v($v x, $v count) {
    const $s last = 8 * sizeof($s) - 1;
    return x >> ((count | ((count & ~last) != 0)) & last);
}

KERNEL $v pow_$v($v base, $v exponent) {
    const $m vanishes = (exponent < 0) & (abs_$v(base) != 1);
    $v result = splat_$v(1);
    for (unsigned bit = 0; bit < 8 * sizeof($s) - 1; bit++, exponent = exponent >> 1) {
        result = select_$v((exponent & 1) != 0, multiply_$v(result, base), result);
        base = multiply_$v(base, base);
    }
    return select_$v(vanishes, splat_$v(0), result);
}
