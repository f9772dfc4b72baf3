// exp(x) = e^x
fn exp_value(x: f32) -> f32 {
    let parts = exp_parts(clamp(x, -89.0, 89.0));
    // An exponent that overflows lands among the NaN patterns, just above infinity's.
    let bits = bitcast<u32>(times_power_of_two(1.0 + parts.excess, parts.power));
    return keep_nan(x, from_bits(min(bits, INFINITY_BITS)));
}

fn exp_slope(x: f32) -> f32 {
    return exp_value(x);
}

fn exp_slope_from_output(y: f32) -> f32 {
    return y;
}
