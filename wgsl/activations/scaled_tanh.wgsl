// scaled_tanh(x) = a tanh(b x)
fn scaled_tanh_value(x: f32, a: f32, b: f32, inverse_a: f32) -> f32 {
    return keep_nan(x, a * tanh_value(times_parameter(b, x)));
}

fn scaled_tanh_slope(x: f32, a: f32, b: f32, inverse_a: f32) -> f32 {
    return keep_nan(x, times_parameter(a * tanh_slope(times_parameter(b, x)), b));
}

fn scaled_tanh_slope_from_output(y: f32, a: f32, b: f32, inverse_a: f32) -> f32 {
    // The slope is a b (1 - t)(1 + t) with t = |y / a|. `toward` is a t, so a - toward is exactly 0
    // once tanh has saturated.
    let toward = times_sign_of(a, abs(y));
    return keep_nan(y, times_parameter((a - toward) * fma(toward, inverse_a, 1.0), b));
}
