// logsigmoid(x) = ln sigmoid(x) = min(x, 0) - ln(1 + e^-|x|)
fn logsigmoid_value(x: f32) -> f32 {
    return keep_nan(x, min(x, 0.0) - log_one_plus(decay(x)));
}

fn logsigmoid_slope(x: f32) -> f32 {
    return keep_nan(x, sigmoid_value(-x));
}
