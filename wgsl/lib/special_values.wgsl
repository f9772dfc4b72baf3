// NaN, infinity and subnormals. A compiler may assume that floats are finite and may flush
// subnormals, so every test here reads the integer bits.

const SIGN_BIT = 0x80000000u;
const INFINITY_BITS = 0x7f800000u;
const SMALLEST_NORMAL_BITS = 0x00800000u;

// bitcast<f32>, wrapped in a function so that it is never a const-expression. In a
// const-expression, infinity and NaN are compile errors.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn infinity() -> f32 {
    return from_bits(INFINITY_BITS);
}

fn not_a_number() -> f32 {
    return from_bits(0x7fc00000u);
}

fn magnitude_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & 0x7fffffffu;
}

fn is_nan(x: f32) -> bool {
    return magnitude_bits(x) > INFINITY_BITS;
}

fn is_finite(x: f32) -> bool {
    return magnitude_bits(x) < INFINITY_BITS;
}

fn is_zero(x: f32) -> bool {
    return magnitude_bits(x) == 0u;
}

// x > 0, for subnormals too. Either answer is possible for NaN.
fn is_positive(x: f32) -> bool {
    return bitcast<i32>(x) > 0;
}

// a < b, for subnormals too. Either answer is possible for NaN.
fn is_less(a: f32, b: f32) -> bool {
    return float_rank(a) < float_rank(b);
}

// An integer with the same order as x. Both zeros give 0.
fn float_rank(x: f32) -> i32 {
    let size = i32(magnitude_bits(x));
    return select(-size, size, is_positive(x));
}

// `result`, or NaN if x is NaN. Use it after min, max or clamp, which may discard a NaN. It selects
// instead of returning early, because SwiftShader takes minutes to compile a fused chain of
// branches.
fn keep_nan(x: f32, result: f32) -> f32 {
    return select(result, x, is_nan(x));
}

// `result`, negated where the sign bit of x is set.
fn times_sign_of(x: f32, result: f32) -> f32 {
    return from_bits(bitcast<u32>(result) ^ (bitcast<u32>(x) & SIGN_BIT));
}

// factor * x, except that a zero factor gives 0 even if x is infinite or NaN.
fn times_parameter(factor: f32, x: f32) -> f32 {
    return select(factor * x, 0.0, is_zero(factor));
}

fn is_below_normal(x: f32) -> bool {
    return magnitude_bits(x) < SMALLEST_NORMAL_BITS;
}

// |x| < 2^-26, where x + x^2 rounds to x. For such an x, a function whose series starts with x can
// return x itself, which also preserves subnormals.
fn is_tiny(x: f32) -> bool {
    return magnitude_bits(x) < 0x32800000u;
}

// |x|, times 2^24 if x is subnormal. It does no float arithmetic on a subnormal, which may be
// flushed.
fn lifted_magnitude(x: f32) -> f32 {
    return select(abs(x), f32(i32(magnitude_bits(x))) * 0x1p-125f, is_below_normal(x));
}

// |x| < 2^-100. The difference of two such numbers may be subnormal.
fn is_faint(x: f32) -> bool {
    return magnitude_bits(x) < 0x0d800000u;
}

// x * 2^26, with no float arithmetic on a subnormal. After this scaling, even the last bit of a
// number that `is_faint` is in the normal range.
fn lifted(x: f32) -> f32 {
    let from_subnormal = times_sign_of(x, f32(i32(magnitude_bits(x))) * 0x1p-123f);
    return select(x * 0x1p26f, from_subnormal, is_below_normal(x));
}

// The order of a sort: NaN comes after every number, and equals any other NaN.
fn sorts_below(a: f32, b: f32) -> bool {
    return !is_nan(a) & (is_nan(b) | is_less(a, b));
}
