// log(x) = ln x. The built-in is only accurate in absolute terms near 1.
// The coefficients come from tools/fit_polynomials.py.
fn log_value(x: f32) -> f32 {
    // x = (1 + f) * 2^k, with 1 + f between sqrt(1/2) and sqrt(2).
    let bits = bitcast<i32>(lifted_magnitude(x));
    let power = (bits - 0x3f3504f3) >> 23u;
    let f = fenced(bitcast<f32>(bits - (power << 23u)) - 1.0);
    let k = f32(power - select(0, 24, is_below_normal(x)));

    var p = fma(-0.0762317032, f, 0.129147291);
    p = fma(p, f, -0.132475004);
    p = fma(p, f, 0.141805962);
    p = fma(p, f, -0.166084304);
    p = fma(p, f, 0.200020134);
    p = fma(p, f, -0.250016093);
    p = fma(p, f, 0.333333254);
    p = fma(p, f, -0.499999881);
    let result = fma(k, LN2_HIGH, f + fma(f * f, p, k * LN2_LOW));

    let real = select(not_a_number(), select(x, result, is_finite(x)), is_positive(x));
    return select(real, from_bits(SIGN_BIT | INFINITY_BITS), is_zero(x));
}

fn log_slope(x: f32) -> f32 {
    // Division is unspecified for divisors above 2^126, where the slope is below 2^-126.
    let reciprocal = 1.0 / clamp(lifted_magnitude(x), 0x1p-126f, 0x1p126f);
    let size = reciprocal * select(1.0, 0x1p24f, is_below_normal(x));
    let bounded = select(0.0, size, is_finite(x));
    return keep_nan(x, select(times_sign_of(x, bounded), infinity(), is_zero(x)));
}
