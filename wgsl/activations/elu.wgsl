// elu(x) = x if x > 0, else alpha (e^x - 1)
fn elu_value(x: f32, alpha: f32) -> f32 {
    return keep_nan(x, select(alpha * exp_minus_one_from(decay_parts(x)), x, is_positive(x)));
}

fn elu_slope(x: f32, alpha: f32) -> f32 {
    return keep_nan(x, select(alpha * decay(x), 1.0, is_positive(x)));
}
