// softshrink(x) = x - clamp(x, -width, width)
fn softshrink_value(x: f32, width: f32) -> f32 {
    return keep_nan(x, x - clamp(x, -width, width));
}

fn softshrink_slope(x: f32, width: f32) -> f32 {
    return hardshrink_slope(x, width);
}
