// hardtanh(x) = clamp(x, low, high), with slope 0 at the bounds
fn hardtanh_value(x: f32, low: f32, high: f32) -> f32 {
    return clip_value(x, low, high);
}

fn hardtanh_slope(x: f32, low: f32, high: f32) -> f32 {
    return keep_nan(x, f32(is_less(low, x) & is_less(x, high)));
}
