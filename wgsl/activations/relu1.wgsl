// relu1(x) = clamp(x, -1, 1)
fn relu1_value(x: f32) -> f32 {
    return hardtanh_value(x, -1.0, 1.0);
}

fn relu1_slope(x: f32) -> f32 {
    return keep_nan(x, f32(abs(x) < 1.0));
}

fn relu1_slope_from_output(y: f32) -> f32 {
    return relu1_slope(y);
}
