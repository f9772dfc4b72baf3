// leaky_relu(x) = x if x > 0, else slope * x
fn leaky_relu_value(x: f32, slope: f32) -> f32 {
    return keep_nan(x, select(times_parameter(slope, x), x, is_positive(x)));
}

fn leaky_relu_slope(x: f32, slope: f32) -> f32 {
    return keep_nan(x, select(slope, 1.0, is_positive(x)));
}

// Valid only for slope >= 0, where the output is positive exactly when the input is.
fn leaky_relu_slope_from_output(y: f32, slope: f32) -> f32 {
    return leaky_relu_slope(y, slope);
}
