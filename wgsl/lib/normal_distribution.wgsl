// The tail of the normal distribution, Phi(-a) = erfc(a / sqrt 2) / 2, to full relative accuracy.
// The coefficients come from tools/fit_polynomials.py.

// The largest `a` that these functions accept. At this value, they all return exactly 0.
const NORMAL_TAIL_END = 13.25f;

// (1 + a) Phi(-a), given fraction = a / (1 + a). It is computed as e^(-a^2 / 2 + p) / 2, where p is
// a small, smooth function of `fraction` that a polynomial fits well.
fn normal_tail_parts(a: f32, fraction: f32) -> ExpParts {
    let t = fraction - 0.5;
    // Evaluating the terms in pairs, by powers of t^2, halves the chain of dependent instructions.
    let square = t * t;
    var p = fma(11.0709734, square, fma(7.36790752, t, -8.68625927));
    p = fma(p, square, fma(-9.06200314, t, -1.23532426));
    p = fma(p, square, fma(1.5296787, t, 1.3910954));
    p = fma(p, square, fma(1.16185081, t, 0.750240564));
    p = fma(p, square, fma(0.169182241, t, -0.329735756));
    p = fma(p, square, fma(-0.611699939, t, -0.608304381));
    p = fma(p, square, fma(-0.100540757, t, 0.0452727228));

    // Rounding a^2 would cause an error of up to 64 ULP. So split off a 12-bit head of a, whose
    // square is exact.
    let head = leading_half(a);
    let rest = fma(a - head, -0.5 * (a + head), p);
    let parts = exp_parts_of_sum(-0.5 * head * head, rest);
    return ExpParts(parts.excess, parts.power - 1);
}

// Phi(-a)
fn normal_tail(a: f32) -> f32 {
    return exp_from(normal_tail_parts(a, over_one_plus_itself(a))) / (1.0 + a);
}

// The density, e^(-a^2 / 2) / sqrt(2 pi). Its absolute error is small, but not its relative error.
fn normal_density(a: f32) -> f32 {
    return 0.398942280401433 * decay(0.5 * a * a);
}
