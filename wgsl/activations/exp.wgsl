// exp(x) = e^x
fn exp_value(x: f32) -> f32 {
    return keep_nan(x, exp_or_infinity(exp_parts(clamp(x, -89.0, 89.0))));
}

fn exp_slope(x: f32) -> f32 {
    return exp_value(x);
}

fn exp_slope_from_output(y: f32) -> f32 {
    return y;
}
