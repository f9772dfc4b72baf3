// clip(x) = min(max(x, low), high), with slope 1 at the bounds
fn clip_value(x: f32, low: f32, high: f32) -> f32 {
    // Not clamp, which is unspecified for low > high.
    return keep_nan(x, min(max(x, low), high));
}

fn clip_slope(x: f32, low: f32, high: f32) -> f32 {
    return keep_nan(x, f32(!(is_less(x, low) | is_less(high, x))));
}
