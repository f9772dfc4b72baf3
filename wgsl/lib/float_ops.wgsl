// Pointwise ops on floats, with NumPy's special values.

// x itself, but the compiler cannot know that `zero` is. It then neither cancels terms across
// ops, which would swallow NaN, nor fuses one op's product into the next one's sum.
fn opaque(x: f32, zero: u32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) + zero);
}

fn add_float(a: f32, b: f32) -> f32 {
    return a + b;
}

fn subtract_float(a: f32, b: f32) -> f32 {
    return a - b;
}

fn multiply_float(a: f32, b: f32) -> f32 {
    return a * b;
}

// A GPU divides through the reciprocal. That is subnormal, and so flushed, past 2^126; and it can
// leave a whole quotient such as 41 / 41 just short, which a later floor would make wrong by 1.
fn divide_float(a: f32, b: f32) -> f32 {
    let scale = select(1.0, 0.25, magnitude_bits(b) > 0x7e800000u);
    let quotient = (a * scale) / (b * scale);
    let whole = round(quotient);
    let is_near = abs(whole - quotient) < abs(quotient) * 0x1p-21f;
    return select(quotient, whole, is_near & is_zero(fma(whole, b, -a)));
}

fn negate_float(a: f32) -> f32 {
    return from_bits(bitcast<u32>(a) ^ SIGN_BIT);
}

fn maximum_float(a: f32, b: f32) -> f32 {
    return keep_nan(a, keep_nan(b, select(a, b, is_less(a, b))));
}

fn maximum_of_four(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    return vec4(
        maximum_float(a.x, b.x),
        maximum_float(a.y, b.y),
        maximum_float(a.z, b.z),
        maximum_float(a.w, b.w),
    );
}

fn minimum_float(a: f32, b: f32) -> f32 {
    return keep_nan(a, keep_nan(b, select(b, a, is_less(a, b))));
}

fn logaddexp_float(a: f32, b: f32) -> f32 {
    let larger = maximum_float(a, b);
    // Equal infinities would differ by NaN.
    return select(larger, larger + log_one_plus(decay(a - b)), is_finite(a) & is_finite(b));
}

fn are_ordered(a: f32, b: f32) -> bool {
    return max(magnitude_bits(a), magnitude_bits(b)) <= INFINITY_BITS;
}

fn equal_float(a: f32, b: f32) -> Int {
    return int_from_bool(are_ordered(a, b) & (float_rank(a) == float_rank(b)));
}

fn not_equal_float(a: f32, b: f32) -> Int {
    return equal_float(a, b) ^ Int(1u, 0u);
}

fn less_float(a: f32, b: f32) -> Int {
    return int_from_bool(are_ordered(a, b) & is_less(a, b));
}

fn less_equal_float(a: f32, b: f32) -> Int {
    return int_from_bool(are_ordered(a, b) & !is_less(b, a));
}

fn where_float(condition: Int, a: f32, b: f32) -> f32 {
    return select(b, a, condition.x != 0u);
}

fn floor_float(x: f32) -> f32 {
    return select(x, floor(x), is_finite(x));
}

fn ceil_float(x: f32) -> f32 {
    return select(x, ceil(x), is_finite(x));
}

// Halves go to the even neighbour.
fn round_float(x: f32) -> f32 {
    return select(x, round(x), is_finite(x));
}

// The significand of a finite float as an integer; the float is that times 2^(exponent - 150).
fn significand_and_exponent(x: f32) -> vec2<u32> {
    let exponent = max(magnitude_bits(x) >> 23u, 1u);
    return vec2(magnitude_bits(x) - ((exponent - 1u) << 23u), exponent);
}

// Has the sign of a. It is exact, by long division of the significands, where
// a - b * trunc(a / b) keeps no digit of a large quotient's remainder.
fn fmod_float(a: f32, b: f32) -> f32 {
    let dividend = significand_and_exponent(a);
    let divisor = significand_and_exponent(b);
    var rest = dividend.x % divisor.x;
    for (var shift = i32(dividend.y) - i32(divisor.y); shift > 0; shift -= 8) {
        rest = (rest << u32(min(shift, 8))) % divisor.x;
    }
    let size = f32(rest) * 0x1p-23f * from_bits(divisor.y << 23u);
    let result = select(times_sign_of(a, size), a, magnitude_bits(a) < magnitude_bits(b));
    return select(not_a_number(), result, is_finite(a) & !is_nan(b) & !is_zero(b));
}

// Has the sign of b, even if it is zero.
fn remainder_float(a: f32, b: f32) -> f32 {
    let rest = fmod_float(a, b);
    let opposed = ((bitcast<u32>(rest) ^ bitcast<u32>(b)) & SIGN_BIT) != 0u;
    return select(rest, select(rest + b, negate_float(rest), is_zero(rest)), opposed);
}
