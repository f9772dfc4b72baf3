// silu(x) = x sigmoid(x)
fn silu_value(x: f32) -> f32 {
    return keep_nan(x, times_sigmoid(x, x));
}

fn silu_slope(x: f32) -> f32 {
    return keep_nan(x, times_sigmoid_slope(x, x));
}
