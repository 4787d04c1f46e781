// The parts of maths.h that are particular to f64.

// A fit of erf(x) / x in x^2, on [0, 1].
INLINE $v erf_ratio_$v($v square) {
    static const double fit[] = {
        -7.798543850549947e-10, 1.3721520406351094e-08, -1.6208829856810202e-07,
        1.6447471190594618e-06, -1.4924740785377576e-05, 0.00012055295112667001,
        -0.0008548325982543225, 0.005223977607269946, -0.026866170643256995, 0.1128379167094513,
        -0.37612638903183543, 1.1283791670955126};
    return horner_$v(square, fit, 12);
}

// A fit of log(erfc(1 + x)) on [0, 5], weighted by erfc.
INLINE $v log_erfc_$v($v x) {
    static const double fit[] = {
        -3.57518318890035e-12, 9.26079939388974e-11, -1.0710766206041126e-09, 7.153444153197721e-09,
        -2.8421123188881716e-08, 4.537806483043323e-08, 2.278954171268742e-07,
        -2.1626909180508672e-06, 9.70135944245515e-06, -2.7220266493553414e-05,
        2.630719839720549e-05, 0.00023731253482795072, -0.0019779002669644574, 0.010033825030766901,
        -0.041561098011380554, -0.84310725636006, -2.638967514234764, -1.8496055099332482};
    return horner_$v(x, fit, 18);
}

// sin(x + quarters pi/2), for x within 2^20. That sum is written as n pi + r, by a pi/2 in four
// parts whose multiples are exact but for the last. Taylor's series then gives sin r.
INLINE $v sine_$v($v x, int quarters) {
    static const double half_pi[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                     0x1.b839a252049c1p-104};
    static const double series[] = {
        1 / 51090942171709440000., -1 / 121645100408832000., 1 / 355687428096000.,
        -1 / 1307674368000., 1 / 6227020800., -1 / 39916800., 1 / 362880., -1 / 5040., 1 / 120.,
        -1 / 6.};
    const $v shifted = (abs_$v(x) * 0.3183098861837907 + 0.5 * quarters) + shifter_$v();
    const $v steps = (double)quarters - 2 * (shifted - shifter_$v());
    $v r = abs_$v(x);
    UNROLL for (int i = 0; i < 4; i++) r = fma_$v(steps, splat_$v(half_pi[i]), r);
    const $v y = fma_$v(r * r * horner_$v(r * r, series, 10), r, r);
    const $u signs = ($u)shifted << 63 ^ (quarters ? ($u){0} : ($u)x);
    return ($v)(($u)y ^ (signs >> 63 << 63));
}

// (2^e (1 + f))^y, with only the digits and the range that rounding it to f32 needs.
INLINE $v rough_pow_$v($v f, $v e, $v y) {
    const $v s = f / (2 + f), ln2 = splat_$v(0.6931471805599453);
    const $v log = fma_$v(s, fma_$v(s * s, log_tail_$v(s * s, 6), splat_$v(2)), e * ln2);
    const $v product = clamp_$v(y * log, -110, 90);
    const $v n = fma_$v(product, 1 / ln2, shifter_$v()) - shifter_$v(), r = fma_$v(n, -ln2, product);
    return fma_$v(exp_tail_$v(r, 7), r * r, 1 + r) * exp2_whole_$v(n);
}

// Without a fused multiply-add, libm does all of it.
INLINE $v ordinary_pow_$v($v x, $v y) { return x * y * __builtin_nan(""); }
