// Pointwise ops on floats. They treat NaN, infinities and signed zeros as NumPy does, except that
// `floor_divide_float` differs at infinities.

// Returns x unchanged. `zero` must be a uniform that holds 0, so the compiler cannot see through
// this. Between two fused ops, it stops the compiler from cancelling terms, which would lose a NaN,
// and from merging one op's multiplication with the next op's addition.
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

// a / b. A GPU multiplies by the reciprocal of b, which needs three corrections:
// - For |b| > 2^126 the reciprocal is subnormal and is flushed to 0, so both operands are scaled
//   down.
// - A subnormal operand would be read as 0, so if either is very small, both are scaled up.
// - A whole quotient such as 41 / 41 may come out slightly low, and a later floor would then be off
//   by 1. So a quotient that is exactly a whole number is snapped to that number.
fn divide_float(a: f32, b: f32) -> f32 {
    let needs_lift = is_faint(a) | is_faint(b);
    let scale = select(1.0, 0.25, magnitude_bits(b) > 0x7e800000u);
    let top = select(a * scale, lifted(a), needs_lift);
    let bottom = select(b * scale, lifted(b), needs_lift);
    let quotient = top / bottom;
    let whole = round(quotient);
    let is_near = abs(whole - quotient) < abs(quotient) * 0x1p-21f;
    return select(quotient, whole, is_near & is_zero(fma(whole, bottom, -top)));
}

// The floor of the exact quotient: 1 // 0.1 is 9, although 1 / 0.1 rounds to 10. It returns the
// plain quotient if an operand is zero or not finite, or if the quotient is about 2^25 or more.
fn floor_divide_float(a: f32, b: f32) -> f32 {
    let quotient = divide_float(a, b);
    let top = normalized(a);
    let bottom = normalized(b);
    let shift = top.power - bottom.power;
    let dividend = significand_and_exponent(top.fraction).x << u32(clamp(shift, 0, 25));
    let divisor = significand_and_exponent(bottom.fraction).x;
    // The guess is too low by less than 64, so `rest` is small. It is exact although its terms
    // overflow.
    let guess = i32(magnitude_up_to(quotient, 0x1p27f)) - 32;
    let rest = dividend - bitcast<u32>(guess) * divisor;
    let whole = select(guess + i32(rest / divisor), 0, shift < 0);
    let is_inexact = (shift < 0) | (rest % divisor != 0u);
    let signs = bitcast<u32>(a) ^ bitcast<u32>(b);
    let size = word_to_float(u32(whole) + u32(is_inexact & (signs >= SIGN_BIT)));
    let is_plain = !is_finite(a) | !is_finite(b) | is_zero(a) | is_zero(b) | (shift > 25);
    return select(from_bits(bitcast<u32>(size) | (signs & SIGN_BIT)), quotient, is_plain);
}

fn copysign_float(a: f32, b: f32) -> f32 {
    return from_bits(magnitude_bits(a) | (bitcast<u32>(b) & SIGN_BIT));
}

// The bits of the next representable number after a, in the direction of b. `bits` is a's encoding
// in the target format, and `sign` is that format's sign bit.
fn bits_toward(a: f32, b: f32, bits: u32, sign: u32) -> u32 {
    let stepped = select(bits - 1u, bits + 1u, is_less(a, b) == is_positive(a));
    return select(stepped, select(sign | 1u, 1u, is_positive(b)), is_zero(a));
}

fn next_unless_equal(a: f32, b: f32, next: f32) -> f32 {
    return keep_nan(a, keep_nan(b, select(next, b, float_rank(a) == float_rank(b))));
}

fn nextafter_float(a: f32, b: f32) -> f32 {
    return next_unless_equal(a, b, from_bits(bits_toward(a, b, bitcast<u32>(a), SIGN_BIT)));
}

fn nextafter_half_float(a: f32, b: f32) -> f32 {
    return next_unless_equal(a, b, half_to_float(bits_toward(a, b, float_to_half(a), 0x8000u)));
}

// sqrt(a^2 + b^2). The larger magnitude is scaled into [1, 2), so no square overflows or
// underflows.
fn hypot_float(a: f32, b: f32) -> f32 {
    let larger = from_bits(max(magnitude_bits(a), magnitude_bits(b)));
    let smaller = from_bits(min(magnitude_bits(a), magnitude_bits(b)));
    let leg = normalized(larger);
    let other = normalized(smaller);
    let x = leg.fraction;
    let y = times_power_of_two(other.fraction, max(other.power - leg.power, -30));
    let bits = bitcast<u32>(times_power_of_two(sqrt_value(fma(x, x, y * y)), leg.power));
    let size = select(larger, from_bits(min(bits, INFINITY_BITS)), is_finite(larger) & !is_zero(smaller));
    // hypot(inf, NaN) is inf. NaN has the larger bits, so the infinity is then in `smaller`.
    return select(size, smaller, bitcast<u32>(smaller) == INFINITY_BITS);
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

// ln(e^a + e^b), computed as max(a, b) + ln(1 + e^-|a - b|). Where e^a + e^b is near 1, the two
// terms cancel, and the relative error grows.
fn logaddexp_float(a: f32, b: f32) -> f32 {
    let larger = maximum_float(a, b);
    // exp would magnify the rounding error of a - b, so recover that error and pass it to exp too.
    let a_leads = magnitude_bits(a) > magnitude_bits(b);
    let lead = select(b, a, a_leads);
    let other = select(a, b, a_leads);
    let gap = fenced(lead - other);
    let excess = times_sign_of(gap, fenced(gap - lead) + other);
    let distance = magnitude_up_to(gap, DECAY_END);
    let parts = exp_parts_of_sum(-distance, select(0.0, excess, distance < DECAY_END));

    // If both terms are tiny, scale them by 2^26 for the addition, so that neither is flushed to
    // zero.
    let needs_lift = is_faint(larger) & (parts.power < -100);
    let ratio = exp_from(ExpParts(parts.excess, parts.power + select(0, 26, needs_lift)));
    // `log_one_plus` is faster, but its error would leave too little of the 4 ULP budget for the
    // sum.
    let tail = fenced(log_one_plus_scaled(ratio, 0));
    let sum = (select(larger, lifted(larger), needs_lift) + tail) * select(1.0, 0x1p-26f, needs_lift);
    // With an infinite or NaN operand, return the maximum. The formula would compute
    // inf - inf = NaN.
    return select(larger, sum, is_finite(a) & is_finite(b));
}

// Whether neither a nor b is NaN.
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

// `whole` with the sign of x, or x itself if x is not finite. A driver's rounding functions may
// lose the sign of a zero result.
fn rounded_from(x: f32, whole: f32) -> f32 {
    return select(x, copysign_float(whole, x), is_finite(x));
}

// The floor of a negative subnormal is -1, but the built-in may read it as 0. So select 1.0 for
// such an x, and let `rounded_from` give it the sign of x.
fn floor_float(x: f32) -> f32 {
    return rounded_from(x, select(floor(x), 1.0, is_below_normal(x) & (bitcast<u32>(x) > SIGN_BIT)));
}

fn ceil_float(x: f32) -> f32 {
    return rounded_from(x, select(ceil(x), 1.0, is_below_normal(x) & is_positive(x)));
}

// Ties round to even.
fn round_float(x: f32) -> f32 {
    return rounded_from(x, round(x));
}

fn trunc_float(x: f32) -> f32 {
    return rounded_from(x, trunc(x));
}

// (s, e) such that |x| = s * 2^(e - 150), for a finite x. s is the significand as an integer.
fn significand_and_exponent(x: f32) -> vec2<u32> {
    let exponent = max(magnitude_bits(x) >> 23u, 1u);
    return vec2(magnitude_bits(x) - ((exponent - 1u) << 23u), exponent);
}

// The remainder of a / b, with the sign of a. It is exact, because it uses long division of the
// significands. The formula a - b * trunc(a / b) would lose every digit if the quotient is large.
fn fmod_float(a: f32, b: f32) -> f32 {
    let dividend = significand_and_exponent(a);
    let divisor = significand_and_exponent(b);
    var rest = dividend.x % divisor.x;
    for (var shift = i32(dividend.y) - i32(divisor.y); shift > 0; shift -= 8) {
        rest = (rest << u32(min(shift, 8))) % divisor.x;
    }
    // Assemble the float with integer operations, so that a subnormal result is not flushed.
    let normal = bitcast<i32>(f32(i32(rest))) + ((i32(divisor.y) - 150) << 23u);
    let is_normal = (rest != 0u) & (normal >= i32(SMALLEST_NORMAL_BITS));
    let size = from_bits(select(rest << min(divisor.y - 1u, 31u), bitcast<u32>(normal), is_normal));
    let result = select(times_sign_of(a, size), a, magnitude_bits(a) < magnitude_bits(b));
    return select(not_a_number(), result, is_finite(a) & !is_nan(b) & !is_zero(b));
}

// The remainder of a / b, with the sign of b. A zero result has the sign of b too.
fn remainder_float(a: f32, b: f32) -> f32 {
    let rest = fmod_float(a, b);
    let opposed = ((bitcast<u32>(rest) ^ bitcast<u32>(b)) & SIGN_BIT) != 0u;
    let wrapped = select(rest + b, (lifted(rest) + lifted(b)) * 0x1p-26f, is_faint(b));
    return select(rest, select(wrapped, negate_float(rest), is_zero(rest)), opposed);
}
