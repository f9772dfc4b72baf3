// Loads and stores of float16 and bfloat16. WGSL allows a driver's float16 conversions to flush
// subnormals, to round in either direction, and to return anything on overflow. So we convert with
// integer arithmetic. The `native` versions are used only on a device that passes half_probe.wgsl.

// The difference between the exponent biases of float32 and float16, shifted to float32's exponent.
const HALF_REBIAS = 0x38000000u;

// Converts the float16 in the low 16 bits.
fn half_to_float(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    let normal = (size << 13u) + select(HALF_REBIAS, 2u * HALF_REBIAS, size >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(i32(size)) * 0x1p-24f);
    return from_bits(select(normal, subnormal, size < 0x0400u) | ((bits << 16u) & SIGN_BIT));
}

// Rounds to nearest, ties to even. A NaN keeps as much of its payload as fits, because a bit cast
// can observe the payload.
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

// Needs `enable f16`. The rounding is done by f16(), because pack2x16float rounds toward zero on
// many GPUs. The multiplication by `one` stops Mesa from cancelling f32(f16(x)). `opaque` hides the
// input and the output from the optimiser, so every kernel gets the same instructions that the
// probe tested.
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
