// sqrt(x). The built-in may be several ULP off and may flush a subnormal x.
fn sqrt_value(x: f32) -> f32 {
    // x = m * 4^power with m in [1, 4), so that the residual below cannot underflow.
    let bits = bitcast<i32>(lifted_magnitude(x));
    let power = (bits - 0x3f800000) >> 24u;
    let m = bitcast<f32>(bits - (power << 24u));

    let reciprocal = inverseSqrt(m);
    let estimate = fenced(m * reciprocal);
    let root = fma(fma(-estimate, estimate, m), 0.5 * reciprocal, estimate);
    let result = times_power_of_two(root, power - select(0, 12, is_below_normal(x)));

    let real = select(not_a_number(), select(x, result, is_finite(x)), is_positive(x));
    return select(real, x, is_zero(x));
}

fn sqrt_slope(x: f32) -> f32 {
    return sqrt_slope_from_output(sqrt_value(x));
}

fn sqrt_slope_from_output(y: f32) -> f32 {
    return 0.5 * log_slope(y);
}
