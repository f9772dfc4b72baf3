// log(x) = ln x. Near x = 1, WGSL bounds only the absolute error of the built-in, so its relative
// error can be large.
fn log_value(x: f32) -> f32 {
    let parts = scaled_near_one(x);
    return within_log_domain(x, log_from_parts(fenced(parts.fraction - 1.0), f32(parts.power)));
}

fn log_slope(x: f32) -> f32 {
    // Clamp the divisor, because WGSL does not specify division by a number above 2^126. Past that
    // limit, the slope is below 2^-126.
    let reciprocal = 1.0 / clamp(lifted_magnitude(x), 0x1p-126f, 0x1p126f);
    let size = reciprocal * select(1.0, 0x1p24f, is_below_normal(x));
    let bounded = select(0.0, size, is_finite(x));
    return keep_nan(x, select(times_sign_of(x, bounded), infinity(), is_zero(x)));
}
