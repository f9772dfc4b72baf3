// Linear quantisation, in which an integer code stands for (code - zero point) * scale.

// |x| as a significand of 24 bits and a biased exponent, for a finite x that is not zero.
fn normalised_parts(x: f32) -> vec2<i32> {
    let bits = bitcast<i32>(lifted_magnitude(x));
    return vec2((bits & 0x7fffff) | 0x800000, (bits >> 23u) - select(0, 24, is_below_normal(x)));
}

// a / b, correctly rounded, or 0 if the result is subnormal. A GPU's division may be 2.5 ULP off,
// which is enough to pick the wrong code. This corrects an estimate by the remainder of the integer
// significands. The products in that remainder overflow, but their difference is small and so
// exact.
fn nearest_quotient(a: f32, b: f32) -> f32 {
    let top = normalised_parts(a);
    let bottom = normalised_parts(b);
    let is_less = top.x < bottom.x;
    let dividend = top.x << u32(is_less);
    let reciprocal = 1.0 / f32(bottom.x);
    let guess = i32(f32(dividend) * reciprocal * 0x1p23f);
    let rest = i32((u32(dividend) << 23u) - u32(guess) * u32(bottom.x));
    // Adding 0.25 and rounding down gives the correctly rounded quotient, or one less. The
    // comparison in `significand` adds the missing one.
    let steps = i32(floor(f32(rest) * reciprocal + 0.25));
    let significand = guess + steps + i32(2 * (rest - steps * bottom.x) > bottom.x);
    let exponent = top.y - bottom.y - i32(is_less) + 127;
    let bits = min((u32(clamp(exponent, 1, 255) - 1) << 23u) + u32(significand), INFINITY_BITS);
    let sign = (bitcast<u32>(a) ^ bitcast<u32>(b)) & SIGN_BIT;
    let is_ordinary = is_finite(a) & is_finite(b) & !is_zero(a) & !is_zero(b);
    return select(a / b, from_bits(select(0u, bits, exponent > 0) | sign), is_ordinary);
}

// zero_point + round(steps), clamped to [lowest, highest]. Ties round to even, and NaN gives
// `lowest`.
fn nearest_code(steps: f32, zero_point: Int, lowest: f32, highest: f32) -> Int {
    let size = round(magnitude_up_to(steps, 0x1p20f));
    let signed = select(times_sign_of(steps, size), -size, is_nan(steps));
    return int_from_word(u32(i32(clamp(signed + f32(i32(zero_point.x)), lowest, highest))));
}

// code - zero_point, as a float. Codes have at most 32 bits, and the subtraction wraps at 32 bits.
fn centred_code(code: Int, zero_point: Int) -> f32 {
    return f32(i32(code.x - zero_point.x));
}

// Converts a whole number of at most 2^24 in magnitude. It is cheaper than the general `truncate`.
fn whole_as_int(x: f32) -> Int {
    return int_from_word(u32(i32(x)));
}

fn code_as_float(code: Int) -> f32 {
    return f32(i32(code.x));
}

fn centred_float(code: f32, zero_point: f32) -> f32 {
    return code - zero_point;
}
