// softplus(x) = ln(1 + e^(beta x)) / beta, or x where beta x > limit
fn softplus_value(x: f32, beta: f32, inverse_beta: f32, limit: f32) -> f32 {
    // ln(1 + e^z) = max(z, 0) + ln(1 + e^-|z|), in which nothing overflows.
    let z = beta * x;
    let curve = fma(log_one_plus(decay(z)), inverse_beta, select(0.0, x, z > 0.0));
    return select(curve, x, (z > limit) | is_nan(x));
}

fn softplus_slope(x: f32, beta: f32, inverse_beta: f32, limit: f32) -> f32 {
    let z = beta * x;
    return keep_nan(x, select(sigmoid_value(z), 1.0, is_less(limit, z)));
}
