// tanh(x). The built-in is inaccurate for small x, and on some drivers returns NaN for large x.
fn tanh_value(x: f32) -> f32 {
    // tanh |x| = (1 - e) / (1 + e) with e = e^(-2|x|).
    let parts = decay_parts(2.0 * x);
    let size = over_one_plus(-exp_minus_one_from(parts), exp_from(parts));
    return keep_nan(x, times_sign_of(x, size));
}

fn tanh_slope(x: f32) -> f32 {
    return keep_nan(x, 4.0 * sigmoid_slope(2.0 * x));
}

fn tanh_slope_from_output(y: f32) -> f32 {
    return keep_nan(y, fma(-y, y, 1.0));
}
