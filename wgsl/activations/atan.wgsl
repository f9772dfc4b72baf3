// atan(x). The built-in may be 4,096 ULP off.

fn atan_value(x: f32) -> f32 {
    // Past 1, atan |x| = pi / 2 - atan(1 / |x|). From 2^30 on, that rounds to pi / 2.
    let size = magnitude_up_to(x, 0x1p30f);
    let is_large = size > 1.0;
    let t = select(size, 1.0 / max(size, 1.0), is_large);
    let parts = arctangent_parts(t);
    return keep_nan(x, times_sign_of(x, select(parts.x + parts.y, half_pi_minus(parts), is_large)));
}

fn atan_slope(x: f32) -> f32 {
    // Limit |x|, because WGSL does not specify division by a number above 2^126. Past the limit,
    // the slope is below 2^-124.
    let size = magnitude_up_to(x, 0x1p62f);
    return keep_nan(x, select(0.0, 1.0 / fma(size, size, 1.0), is_finite(x)));
}
