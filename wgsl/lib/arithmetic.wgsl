// Building blocks that stay accurate even though a shader compiler may reassociate float
// arithmetic, and WGSL's division may be 2.5 ULP off.

// Returns x unchanged, except that a NaN may become infinity. This is an optimisation barrier: a
// compiler cannot reassociate across the integer operation, so the arithmetic on either side rounds
// as written.
fn fenced(x: f32) -> f32 {
    return bitcast<f32>(min(bitcast<i32>(x), i32(INFINITY_BITS)));
}

// min(|x|, limit), or `limit` if x is NaN. It uses integers, because a float min takes three
// instructions on some drivers.
fn magnitude_up_to(x: f32, limit: f32) -> f32 {
    return from_bits(min(magnitude_bits(x), bitcast<u32>(limit)));
}

// i32(n) for a whole number with |n| < 2^22. It avoids the clamping of the built-in conversion.
fn whole_to_integer(n: f32) -> i32 {
    return bitcast<i32>(n + 0x1.8p23f) - 0x4b400000;
}

// size * 2^power for size >= 0, or 0 if that would be subnormal. It adds `power` to the exponent of
// `size`, and that sum must be below 129. If `size` is 0, `power` must not be positive.
fn times_power_of_two(size: f32, power: i32) -> f32 {
    let bits = bitcast<i32>(size) + (power << 23u);
    return bitcast<f32>(select(0, bits, bits >= i32(SMALLEST_NORMAL_BITS)));
}

// x truncated to 12 significant bits. The product of two such numbers is exact.
fn leading_half(x: f32) -> f32 {
    return from_bits(bitcast<u32>(x) & 0xfffff000u);
}

// The number fraction * 2^power.
struct Scaled {
    fraction: f32,
    power: i32,
}

// Splits |x| into a fraction in [1, 2) and a power of two. x must be finite and not 0.
fn normalized(x: f32) -> Scaled {
    let bits = bitcast<i32>(lifted_magnitude(x));
    let power = (bits >> 23u) - 127;
    return Scaled(bitcast<f32>(bits - (power << 23u)), power - select(0, 24, is_below_normal(x)));
}

// numerator / (1 + e) for e in [0, 1]. The correction step removes both the error of the
// division and the rounding of 1 + e.
fn over_one_plus(numerator: f32, e: f32) -> f32 {
    let reciprocal = 1.0 / (1.0 + e);
    let quotient = fenced(numerator * reciprocal);
    return fma(fma(-quotient, e, numerator - quotient), reciprocal, quotient);
}

// a / (1 + a) for a in [0, 2^126), with the same correction step. The residual is computed in two
// ways, and we select the one whose first subtraction is exact for this a.
fn over_one_plus_itself(a: f32) -> f32 {
    let reciprocal = 1.0 / (1.0 + a);
    let quotient = fenced(a * reciprocal);
    let below_one = fma(-quotient, a, a - quotient);
    let above_one = fma(a, fenced(1.0 - quotient), -quotient);
    return fma(select(below_one, above_one, a > 1.0), reciprocal, quotient);
}

// a / b, correctly rounded, for positive normal numbers whose quotient is also normal. It corrects
// the driver's quotient by the remainder, computed from the integer significands. Both terms of the
// remainder overflow 32 bits, but their difference is small, so it is still exact.
fn rounded_quotient(a: f32, b: f32) -> f32 {
    let rough = a / b;
    let top = significand_and_exponent(a);
    let bottom = significand_and_exponent(b);
    let found = significand_and_exponent(rough);
    let remainder = (top.x << (top.y + 150u - bottom.y - found.y)) - found.x * bottom.x;
    let steps = round(f32(bitcast<i32>(remainder)) / f32(bottom.x));
    return bitcast<f32>(bitcast<i32>(rough) + i32(steps));
}
