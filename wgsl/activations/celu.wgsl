// celu(x) = x if x > 0, else alpha (e^(x / alpha) - 1)
fn celu_value(x: f32, alpha: f32, inverse_alpha: f32) -> f32 {
    let z = x * inverse_alpha;
    var below = alpha * exp_minus_one_from(exp_parts(clamp(z, -32.0, 32.0)));
    if alpha < 0.0 {
        // With a negative alpha, e^z grows as x falls. Split it into two factors, so that it
        // overflows only if the result does.
        below = fenced(below) * exp_value(max(z - 32.0, 0.0));
    }
    return keep_nan(x, select(below, x, is_positive(x)));
}

fn celu_slope(x: f32, alpha: f32, inverse_alpha: f32) -> f32 {
    return keep_nan(x, select(exp_value(x * inverse_alpha), 1.0, is_positive(x)));
}
