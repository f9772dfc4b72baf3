// threshold(x) = x if x > limit, else fill
fn threshold_value(x: f32, limit: f32, fill: f32) -> f32 {
    return keep_nan(x, select(fill, x, is_less(limit, x)));
}

fn threshold_slope(x: f32, limit: f32, fill: f32) -> f32 {
    return keep_nan(x, f32(is_less(limit, x)));
}
