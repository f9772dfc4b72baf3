// relu6(x) = clamp(x, 0, 6)
fn relu6_value(x: f32) -> f32 {
    // Avoid min, which may flush a subnormal x to 0. The slope computed from that output would be
    // wrong.
    return keep_nan(x, select(relu_value(x), 6.0, x > 6.0));
}

fn relu6_slope(x: f32) -> f32 {
    return keep_nan(x, f32(is_positive(x) & (x < 6.0)));
}

fn relu6_slope_from_output(y: f32) -> f32 {
    return relu6_slope(y);
}
