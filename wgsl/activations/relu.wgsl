// relu(x) = max(x, 0)
fn relu_value(x: f32) -> f32 {
    // As integers, the negative numbers end at -inf and every NaN lies above: one comparison
    // does the work of max and keeps NaN.
    return select(x, 0.0, bitcast<i32>(x) <= -0x00800000);
}

fn relu_slope(x: f32) -> f32 {
    return keep_nan(x, f32(is_positive(x)));
}

fn relu_slope_from_output(y: f32) -> f32 {
    return relu_slope(y);
}
