// swish(x) = x sigmoid(alpha x)
fn swish_value(x: f32, alpha: f32) -> f32 {
    return keep_nan(x, select(times_sigmoid(x, alpha * x), 0.5 * x, is_zero(alpha)));
}

fn swish_slope(x: f32, alpha: f32) -> f32 {
    return keep_nan(x, silu_slope(times_parameter(alpha, x)));
}
