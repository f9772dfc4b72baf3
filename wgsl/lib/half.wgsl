// float16 storage in integer arithmetic. The built-in pack2x16float may flush subnormals, and
// gives NaN for an overflow on some drivers.

// The difference between the two exponent biases, in float32's position.
const HALF_REBIAS = 0x38000000u;

// Reads the low 16 bits.
fn half_to_float(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    let normal = (size << 13u) + select(HALF_REBIAS, 2u * HALF_REBIAS, size >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(i32(size)) * 0x1p-24f);
    return from_bits(select(normal, subnormal, size < 0x0400u) | ((bits << 16u) & SIGN_BIT));
}

// Rounds to nearest, ties to even.
fn float_to_half(x: f32) -> u32 {
    let size = magnitude_bits(x);
    let rounded = (size - HALF_REBIAS + 0x0fffu + ((size >> 13u) & 1u)) >> 13u;
    let normal = select(min(rounded, 0x7c00u), 0x7e00u, is_nan(x));
    let subnormal = u32(whole_to_integer(round(from_bits(size) * 0x1p24f)));
    return select(normal, subnormal, size < 0x38800000u) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}
