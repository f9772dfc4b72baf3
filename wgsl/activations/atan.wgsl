// atan(x). The built-in may be 4,096 ULP off. The coefficients come from tools/fit_polynomials.py.

fn atan_value(x: f32) -> f32 {
    // Past 1, atan |x| = pi / 2 - atan(1 / |x|). From 2^30 on, that rounds to pi / 2.
    let size = magnitude_up_to(x, 0x1p30f);
    let is_large = size > 1.0;
    let t = select(size, 1.0 / max(size, 1.0), is_large);
    let square = t * t;
    var p = fma(0.00292035984, square, -0.0163665209);
    p = fma(p, square, 0.0432094261);
    p = fma(p, square, -0.0755199343);
    p = fma(p, square, 0.106658928);
    p = fma(p, square, -0.142110243);
    p = fma(p, square, 0.199937686);
    p = fma(p, square, -0.333331525);
    let correction = t * square * p;
    let beyond_one = half_pi_minus(vec2(t, correction));
    return keep_nan(x, times_sign_of(x, select(t + correction, beyond_one, is_large)));
}

fn atan_slope(x: f32) -> f32 {
    // Division is unspecified for divisors above 2^126, where the slope is below 2^-126.
    let size = magnitude_up_to(x, 0x1p62f);
    return keep_nan(x, select(0.0, 1.0 / fma(size, size, 1.0), is_finite(x)));
}
