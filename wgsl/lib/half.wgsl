// float16 storage. WGSL lets a driver's conversions flush subnormals, round either way, and give
// anything for an overflow. So these are in integer arithmetic, and the `native` ones stand in for
// them only on a device that has passed half_probe.wgsl.

// The difference between the two exponent biases, in float32's position.
const HALF_REBIAS = 0x38000000u;

// Reads the low 16 bits.
fn half_to_float(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    let normal = (size << 13u) + select(HALF_REBIAS, 2u * HALF_REBIAS, size >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(i32(size)) * 0x1p-24f);
    return from_bits(select(normal, subnormal, size < 0x0400u) | ((bits << 16u) & SIGN_BIT));
}

// Rounds to nearest, ties to even. A NaN keeps what fits of its payload, which a bit cast can see.
fn float_to_half(x: f32) -> u32 {
    let size = magnitude_bits(x);
    let rounded = (size - HALF_REBIAS + 0x0fffu + ((size >> 13u) & 1u)) >> 13u;
    let normal = select(min(rounded, 0x7c00u), max((size >> 13u) & 0x7fffu, 0x7c01u), is_nan(x));
    let subnormal = u32(whole_to_integer(round(from_bits(size) * 0x1p24f)));
    return select(normal, subnormal, size < 0x38800000u) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// The native conversions may change a NaN's payload.
fn native_half_to_float(bits: u32) -> f32 {
    return unpack2x16float(bits).x;
}

// Needs `enable f16`. Only f16() rounds here, as pack2x16float does so toward zero on many GPUs.
// Mesa would cancel the two conversions but for the product between them. `opaque` hides both ends,
// so that every kernel gets the instructions that the probe did.
fn native_float_to_half(x: f32, zero: u32) -> u32 {
    let one = f16(from_bits(0x3f800000u + zero));
    let rounded = f32(f16(opaque(x, zero)) * one);
    return pack2x16float(vec2(opaque(rounded, zero), 0.0));
}

// bfloat16 is the upper half of a float32.
fn load_bfloat16(bits: u32) -> f32 {
    return from_bits(bits << 16u);
}

fn store_bfloat16(x: f32) -> u32 {
    let size = magnitude_bits(x);
    let rounded = (size + 0x7fffu + ((size >> 16u) & 1u)) >> 16u;
    return select(rounded, max(size >> 16u, 0x7f81u), is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}
