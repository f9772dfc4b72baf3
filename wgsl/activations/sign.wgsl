// sign(x) = -1, 0 or 1. The built-in may treat a subnormal as 0, and may lose a NaN.
fn sign_value(x: f32) -> f32 {
    return keep_nan(x, select(times_sign_of(x, 1.0), 0.0, is_zero(x)));
}

fn sign_slope(x: f32) -> f32 {
    return keep_nan(x, 0.0);
}
