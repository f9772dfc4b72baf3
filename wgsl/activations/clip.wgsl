// clip(x) = min(max(x, low), high), with slope 1 at the bounds
fn clip_value(x: f32, low: f32, high: f32) -> f32 {
    // Compare as integers, so that subnormals are not flushed. WGSL's clamp is also unspecified for
    // low > high.
    let raised = max(in_float_order(bitcast<i32>(x)), in_float_order(bitcast<i32>(low)));
    return keep_nan(x, bitcast<f32>(in_float_order(min(raised, in_float_order(bitcast<i32>(high))))));
}

// Maps a float's bits to an integer that sorts in the same order. The function is its own inverse.
fn in_float_order(bits: i32) -> i32 {
    return select(bits, bits ^ 0x7fffffff, bits < 0);
}

fn clip_slope(x: f32, low: f32, high: f32) -> f32 {
    return keep_nan(x, f32(!(is_less(x, low) | is_less(high, x))));
}
