// relu(x) = max(x, 0)
fn relu_value(x: f32) -> f32 {
    // Read as i32, the bits of every negative number are at most those of -inf, and the bits of
    // every NaN are greater. So one comparison computes the max and preserves NaN.
    return select(x, 0.0, bitcast<i32>(x) <= -0x00800000);
}

fn relu_slope(x: f32) -> f32 {
    return keep_nan(x, f32(is_positive(x)));
}

fn relu_slope_from_output(y: f32) -> f32 {
    return relu_slope(y);
}
