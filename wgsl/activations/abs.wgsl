// abs(x) = |x|
fn abs_value(x: f32) -> f32 {
    return from_bits(magnitude_bits(x));
}

fn abs_slope(x: f32) -> f32 {
    return sign_value(x);
}
