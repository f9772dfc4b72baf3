// log(x) = ln x. The built-in is only accurate in absolute terms near 1.
fn log_value(x: f32) -> f32 {
    // x = (1 + f) * 2^k, with 1 + f between sqrt(1/2) and sqrt(2).
    let bits = bitcast<i32>(lifted_magnitude(x));
    let power = (bits - ROOT_OF_HALF_BITS) >> 23u;
    let f = fenced(bitcast<f32>(bits - (power << 23u)) - 1.0);
    let k = f32(power - select(0, 24, is_below_normal(x)));
    let result = log_from_parts(f, k);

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
