// Tests whether the driver's float16 conversions agree with the integer ones in half.wgsl.
// gpuact/_runtime/half_probe.py calls the tests with every float16 bit pattern as `bits`. `zero` is
// a 0 that the compiler cannot see, as `opaque` requires.

fn is_same_float(a: f32, b: f32) -> bool {
    return (bitcast<u32>(a) == bitcast<u32>(b)) | (is_nan(a) & is_nan(b));
}

fn loads_half_exactly(bits: u32, zero: u32) -> bool {
    return is_same_float(native_half_to_float(bits), half_to_float(bits));
}

fn rounds_exactly(float_bits: u32, zero: u32) -> bool {
    let x = from_bits(float_bits);
    let native = native_float_to_half(x, zero);
    return is_same_float(half_to_float(native), half_to_float(float_to_half(x)));
}

// Tests the rounding of five float32 inputs: the float16's own value, the midpoint between it and
// the next float16, the two neighbours of that midpoint, and a float32 whose upper half is `bits`.
// Over all values of `bits`, the last input covers every float32 exponent.
fn stores_half_exactly(bits: u32, zero: u32) -> bool {
    let own = half_to_float(bits);
    let is_subnormal = (bits & 0x7c00u) == 0u;
    let subnormal_tie = bitcast<u32>(own + times_sign_of(own, 0x1p-25f));
    let tie = select(bitcast<u32>(own) + 0x1000u, subnormal_tie, is_subnormal);
    let near_the_tie = rounds_exactly(tie - 1u, zero) & rounds_exactly(tie + 1u, zero);
    let elsewhere = rounds_exactly(bitcast<u32>(own), zero) & rounds_exactly(bits * 0x10001u, zero);
    return rounds_exactly(tie, zero) & near_the_tie & elsewhere;
}
