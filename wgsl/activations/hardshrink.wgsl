// hardshrink(x) = x if |x| > width, else 0
fn hardshrink_value(x: f32, width: f32) -> f32 {
    return keep_nan(x, select(0.0, x, abs(x) > width));
}

fn hardshrink_slope(x: f32, width: f32) -> f32 {
    return keep_nan(x, f32(is_less(width, from_bits(magnitude_bits(x)))));
}
