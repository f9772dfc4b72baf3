// Pointwise ops on integers. In registers, every integer is an `Int`: 64 bits in two's complement,
// as (low word, high word). So no value is truncated, and no adapter needs `shader-int64`. A
// function whose name ends in `_uint` treats the same bits as a uint64.

alias Int = vec2<u32>;

// Sign-extends a 32-bit integer.
fn int_from_word(word: u32) -> Int {
    return Int(word, u32(i32(word) >> 31u));
}

fn int_from_bool(truth: bool) -> Int {
    return Int(u32(truth), 0u);
}

fn is_negative_int(a: Int) -> bool {
    return i32(a.y) < 0;
}

fn is_zero_int(a: Int) -> bool {
    return (a.x | a.y) == 0u;
}

fn is_below_unsigned(a: Int, b: Int) -> bool {
    return select((a.y < b.y), (a.x < b.x), a.y == b.y);
}

fn is_less_int(a: Int, b: Int) -> bool {
    return is_below_unsigned(a ^ Int(0u, SIGN_BIT), b ^ Int(0u, SIGN_BIT));
}

fn add_int(a: Int, b: Int) -> Int {
    let low = a.x + b.x;
    return Int(low, a.y + b.y + u32(low < a.x));
}

fn subtract_int(a: Int, b: Int) -> Int {
    return Int(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn negate_int(a: Int) -> Int {
    return subtract_int(Int(), a);
}

fn abs_int(a: Int) -> Int {
    return select(a, negate_int(a), is_negative_int(a));
}

fn sign_int(a: Int) -> Int {
    return select(int_from_bool(!is_zero_int(a)), Int(0xffffffffu), is_negative_int(a));
}

fn multiply_int(a: Int, b: Int) -> Int {
    return Int(a.x * b.x, high_word(a.x, b.x) + a.x * b.y + a.y * b.x);
}

fn doubled_int(a: Int) -> Int {
    return Int(a.x << 1u, (a.y << 1u) | (a.x >> 31u));
}

// (quotient, remainder) of two unsigned numbers. Division by zero gives zeros, as in NumPy.
fn divide_magnitudes(a: Int, b: Int) -> vec4<u32> {
    let is_narrow = (a.y | b.y) == 0u;
    var quotient = select(a, Int(a.x / b.x, 0u), is_narrow);
    var rest = select(Int(), Int(a.x % b.x, 0u), is_narrow);
    for (var bit = select(0u, 64u, is_narrow); bit < 64u; bit++) {
        rest = doubled_int(rest) | Int(quotient.y >> 31u, 0u);
        let goes = !is_below_unsigned(rest, b);
        rest = select(rest, subtract_int(rest, b), goes);
        quotient = doubled_int(quotient) | int_from_bool(goes);
    }
    return select(vec4(quotient, rest), vec4(0u), is_zero_int(b));
}

// Rounds toward zero.
fn divide_int(a: Int, b: Int) -> Int {
    let quotient = divide_magnitudes(abs_int(a), abs_int(b)).xy;
    return select(quotient, negate_int(quotient), is_negative_int(a ^ b));
}

fn floor_divide_int(a: Int, b: Int) -> Int {
    let found = divide_magnitudes(abs_int(a), abs_int(b));
    let rounded_up = add_int(found.xy, int_from_bool(!is_zero_int(found.zw)));
    return select(found.xy, negate_int(rounded_up), is_negative_int(a ^ b));
}

// The remainder of a / b, with the sign of a.
fn fmod_int(a: Int, b: Int) -> Int {
    let rest = divide_magnitudes(abs_int(a), abs_int(b)).zw;
    return select(rest, negate_int(rest), is_negative_int(a));
}

// The remainder of a / b, with the sign of b.
fn remainder_int(a: Int, b: Int) -> Int {
    let rest = fmod_int(a, b);
    return select(rest, add_int(rest, b), !is_zero_int(rest) & is_negative_int(rest ^ b));
}

// base^exponent. With a negative exponent, the result is truncated toward zero.
fn pow_int(base: Int, exponent: Int) -> Int {
    var result = Int(1u, 0u);
    var square = base;
    for (var bits = abs_int(exponent); !is_zero_int(bits);) {
        result = select(result, multiply_int(result, square), (bits.x & 1u) != 0u);
        square = multiply_int(square, square);
        bits = Int((bits.x >> 1u) | (bits.y << 31u), bits.y >> 1u);
    }
    let vanishes = is_negative_int(exponent) & any(abs_int(base) != Int(1u, 0u));
    return select(result, Int(), vanishes);
}

fn maximum_int(a: Int, b: Int) -> Int {
    return select(a, b, is_less_int(a, b));
}

fn minimum_int(a: Int, b: Int) -> Int {
    return select(b, a, is_less_int(a, b));
}

fn equal_int(a: Int, b: Int) -> Int {
    return int_from_bool(all(a == b));
}

fn not_equal_int(a: Int, b: Int) -> Int {
    return int_from_bool(any(a != b));
}

fn less_int(a: Int, b: Int) -> Int {
    return int_from_bool(is_less_int(a, b));
}

fn less_equal_int(a: Int, b: Int) -> Int {
    return int_from_bool(!is_less_int(b, a));
}

fn where_int(condition: Int, a: Int, b: Int) -> Int {
    return select(b, a, condition.x != 0u);
}

fn bitwise_and_int(a: Int, b: Int) -> Int {
    return a & b;
}

fn bitwise_or_int(a: Int, b: Int) -> Int {
    return a | b;
}

fn bitwise_xor_int(a: Int, b: Int) -> Int {
    return a ^ b;
}

fn bitwise_not_int(a: Int) -> Int {
    return ~a;
}

// A count of 64 or more, or a negative one, shifts every bit out.
fn shift_left_int(a: Int, count: Int) -> Int {
    let n = count.x & 31u;
    let low = a.x << n;
    let shifted = select(Int(low, (a.y << n) | ((a.x >> 1u) >> (31u - n))), Int(0u, low), count.x >= 32u);
    return select(Int(), shifted, is_below_unsigned(count, Int(64u, 0u)));
}

fn shift_right_uint(a: Int, count: Int) -> Int {
    let n = count.x & 31u;
    let high = a.y >> n;
    let shifted = select(Int((a.x >> n) | ((a.y << 1u) << (31u - n)), high), Int(high, 0u), count.x >= 32u);
    return select(Int(), shifted, is_below_unsigned(count, Int(64u, 0u)));
}

// An arithmetic shift, which fills with the sign bit.
fn shift_right_int(a: Int, count: Int) -> Int {
    let signs = Int(u32(i32(a.y) >> 31u));
    return shift_right_uint(a ^ signs, count) ^ signs;
}

fn abs_uint(a: Int) -> Int {
    return a;
}

fn sign_uint(a: Int) -> Int {
    return int_from_bool(!is_zero_int(a));
}

fn divide_uint(a: Int, b: Int) -> Int {
    return divide_magnitudes(a, b).xy;
}

fn floor_divide_uint(a: Int, b: Int) -> Int {
    return divide_uint(a, b);
}

fn fmod_uint(a: Int, b: Int) -> Int {
    return divide_magnitudes(a, b).zw;
}

fn remainder_uint(a: Int, b: Int) -> Int {
    return fmod_uint(a, b);
}

fn maximum_uint(a: Int, b: Int) -> Int {
    return select(a, b, is_below_unsigned(a, b));
}

fn minimum_uint(a: Int, b: Int) -> Int {
    return select(b, a, is_below_unsigned(a, b));
}

fn less_uint(a: Int, b: Int) -> Int {
    return int_from_bool(is_below_unsigned(a, b));
}

fn less_equal_uint(a: Int, b: Int) -> Int {
    return int_from_bool(!is_below_unsigned(b, a));
}

// Converts a u32, rounding to nearest. A driver's f32(word) may round in either direction, so this
// converts each 16-bit half exactly and lets the addition do the rounding.
fn word_to_float(word: u32) -> f32 {
    return f32(i32(word >> 16u)) * 65536.0 + f32(i32(word & 0xffffu));
}

// Converts a uint64. It keeps the top 32 significant bits and folds the rest into a sticky bit, so
// that the result is rounded only once.
fn uint_to_float(size: Int) -> f32 {
    let spare = countLeadingZeros(size.y);
    let top = (size.y << spare) | ((size.x >> 1u) >> (31u - spare)) | u32((size.x << spare) != 0u);
    let rounded = word_to_float(select(top, size.x, size.y == 0u));
    return rounded * from_bits((159u - spare) << 23u);
}

fn int_to_float(a: Int) -> f32 {
    let magnitude = uint_to_float(abs_int(a));
    return select(magnitude, -magnitude, is_negative_int(a));
}

// Converts to uint64, rounding toward zero, for |x| below 2^64. A negative number wraps.
fn truncate_unsigned(x: f32) -> Int {
    let size = trunc(abs(x));
    let high = floor(size * 0x1p-32f);
    let whole = Int(u32(size - high * 0x1p32f), u32(high));
    return select(whole, negate_int(whole), x < 0.0);
}

// Converts to int64, rounding toward zero. NaN and out-of-range values give -2^63.
fn truncate(x: f32) -> Int {
    return select(Int(0u, SIGN_BIT), truncate_unsigned(x), magnitude_bits(x) < 0x5f000000u);
}
