// Loads and stores of 8-bit and 4-bit floats, with the conventions of formats.wgsl. In a name such
// as e4m3fnuz, "e4m3" gives the bits of the exponent and the mantissa, "fn" means that there is no
// infinity, and "uz" means that the bit pattern of -0 stands for NaN. A "code" is such a bit
// pattern.

// The magnitude of a code whose sign bit is cleared. The caller handles infinity and NaN.
fn small_float_size(code: u32, mantissa: u32, bias: u32) -> f32 {
    let normal = from_bits((code << (23u - mantissa)) + ((127u - bias) << 23u));
    let subnormal = f32(i32(code)) * from_bits((128u - bias - mantissa) << 23u);
    return select(normal, subnormal, code < (1u << mantissa));
}

// The code nearest to |x|, with ties to even and no upper limit on the exponent. For infinity and
// NaN, the result is larger than any valid code.
fn small_float_code(x: f32, mantissa: u32, bias: u32) -> u32 {
    let size = magnitude_bits(x);
    let dropped = 23u - mantissa;
    let carry = (1u << (dropped - 1u)) - 1u + ((size >> dropped) & 1u);
    let normal = (size - ((127u - bias) << 23u) + carry) >> dropped;
    let steps = from_bits(size) * from_bits((126u + bias + mantissa) << 23u);
    return select(normal, u32(whole_to_integer(round(steps))), size < ((128u - bias) << 23u));
}

fn sign_in_byte(x: f32) -> u32 {
    return (bitcast<u32>(x) >> 24u) & 0x80u;
}

fn load_float8_e4m3fn(bits: u32) -> f32 {
    let code = bits & 0x7fu;
    let size = select(small_float_size(code, 3u, 7u), not_a_number(), code == 0x7fu);
    return times_sign_of(from_bits(bits << 24u), size);
}

fn store_float8_e4m3fn(x: f32) -> u32 {
    return min(small_float_code(x, 3u, 7u), 0x7fu) | sign_in_byte(x);
}

// An e5m2 is the upper byte of a float16.
fn load_float8_e5m2(bits: u32) -> f32 {
    return half_to_float(bits << 8u);
}

fn store_float8_e5m2(x: f32) -> u32 {
    let not_a_number_code = max((magnitude_bits(x) >> 21u) & 0x7fu, 0x7du);
    return select(min(small_float_code(x, 2u, 15u), 0x7cu), not_a_number_code, is_nan(x)) | sign_in_byte(x);
}

fn load_fnuz(bits: u32, mantissa: u32, bias: u32) -> f32 {
    let number = times_sign_of(from_bits(bits << 24u), small_float_size(bits & 0x7fu, mantissa, bias));
    return select(number, not_a_number(), (bits & 0xffu) == 0x80u);
}

fn store_fnuz(x: f32, mantissa: u32, bias: u32) -> u32 {
    let code = small_float_code(x, mantissa, bias);
    return select(select(code | sign_in_byte(x), 0u, code == 0u), 0x80u, code > 0x7fu);
}

fn load_float8_e4m3fnuz(bits: u32) -> f32 {
    return load_fnuz(bits, 3u, 8u);
}

fn store_float8_e4m3fnuz(x: f32) -> u32 {
    return store_fnuz(x, 3u, 8u);
}

fn load_float8_e5m2fnuz(bits: u32) -> f32 {
    return load_fnuz(bits, 2u, 16u);
}

fn store_float8_e5m2fnuz(x: f32) -> u32 {
    return store_fnuz(x, 2u, 16u);
}

fn load_float4_e2m1fn(bits: u32) -> f32 {
    return times_sign_of(from_bits(bits << 28u), small_float_size(bits & 7u, 1u, 1u));
}

// This type has neither infinity nor NaN, so it always saturates.
fn store_float4_e2m1fn(x: f32) -> u32 {
    return min(small_float_code(x, 1u, 1u), 7u) | (sign_in_byte(x) >> 4u);
}

// An e8m0 is only an exponent. Code 0 is 2^-127, which is subnormal in float32, and code 255 is
// NaN.
fn load_e8m0(bits: u32) -> f32 {
    let code = bits & 0xffu;
    return from_bits((code << 23u) | select(0u, 0x00400000u, (code == 0u) | (code == 0xffu)));
}

// Rounds down. A cast with another rounding mode applies that mode before it calls this.
fn store_e8m0(x: f32) -> u32 {
    return magnitude_bits(x) >> 23u;
}
