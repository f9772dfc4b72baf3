// hardswish(x) = x clamp((x + 3) / 6, 0, 1)
fn hardswish_value(x: f32) -> f32 {
    // x + 3 is exact near -3, where x / 6 + 0.5 would cancel.
    let bounded = select(x, -3.0, x < -3.0);
    let curve = bounded * fenced(bounded + 3.0) * (1.0 / 6.0);
    return select(curve, x, (x >= 3.0) | is_nan(x));
}

fn hardswish_slope(x: f32) -> f32 {
    return keep_nan(x, select(f32(x > 0.0), fma(x, 1.0 / 3.0, 0.5), abs(x) < 3.0));
}
