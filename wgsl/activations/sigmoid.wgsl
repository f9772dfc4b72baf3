// sigmoid(x) = 1 / (1 + e^-x)
fn sigmoid_value(x: f32) -> f32 {
    // Use only e^-|x|. It cannot overflow, and it keeps the result accurate for very negative x.
    let e = decay(x);
    return keep_nan(x, over_one_plus(select(1.0, e, x < 0.0), e));
}

fn sigmoid_slope(x: f32) -> f32 {
    let e = decay(x);
    return keep_nan(x, over_one_plus(over_one_plus(e, e), e));
}

fn sigmoid_slope_from_output(y: f32) -> f32 {
    return keep_nan(y, y * (1.0 - y));
}
