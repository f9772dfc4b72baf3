// The trigonometric functions and their inverses, except for atan, which is in wgsl/activations.
// WGSL specifies the built-in sin and cos only on [-pi, pi], and there only to an absolute error of
// 2^-11. Fitted coefficients come from tools/fit_polynomials.py.

// pi / 2 in two parts, whose sum has twice float32's digits.
const HALF_PI_HIGH = 1.57079637f;
const HALF_PI_LOW = -4.37113883e-8f;

// pi / 4 * 2^32.
const QUARTER_PI_WORD = 0xc90fdaa2u;
// A word of zeros, then the first 192 bits of 1 / (2 pi).
const TURNS_PER_RADIAN = array<u32, 7>(0x00000000u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);

// The 32 bits of TURNS_PER_RADIAN that start at bit `first`, counting from the most significant.
fn turn_bits(first: u32) -> u32 {
    var words = TURNS_PER_RADIAN;
    let shift = first & 31u;
    return (words[first >> 5u] << shift) | ((words[(first >> 5u) + 1u] >> 1u) >> (31u - shift));
}

// The angle quarters * pi / 2 + rest, modulo 2 pi, with |rest| <= pi / 4.
struct Angle {
    quarters: u32,
    rest: f32,
}

// |x| as an Angle (Payne-Hanek reduction). Integer arithmetic keeps it accurate for every float,
// and safe from a compiler's reassociation.
fn reduced_angle(x: f32) -> Angle {
    let parts = significand_and_exponent(x);
    let first = clamp(parts.y, 118u, 254u) - 118u;
    let middle = turn_bits(first + 32u);
    let turns = add_int(
        Int(parts.x * middle, parts.x * turn_bits(first) + high_word(parts.x, middle)),
        Int(high_word(parts.x, turn_bits(first + 64u)), 0u),
    );
    let is_small = abs(x) < 0.78;
    let nearest = select((turns.y + 0x20000000u) >> 30u, 0u, is_small);
    // `rest` is in units of 2^-64 turns. Convert it to radians in integers, so it is rounded only
    // once.
    let rest = Int(turns.x, turns.y - (nearest << 30u));
    let size = abs_int(rest);
    let scaled = add_int(
        Int(size.y * QUARTER_PI_WORD, high_word(size.y, QUARTER_PI_WORD)),
        Int(high_word(size.x, QUARTER_PI_WORD), 0u),
    );
    let radians = uint_to_float(scaled) * select(0x1p-61f, -0x1p-61f, is_negative_int(rest));
    return Angle(nearest, select(radians, abs(x), is_small));
}

// sin(|x| + quarters * pi / 2)
fn sine_after(x: f32, quarters: u32) -> f32 {
    let angle = reduced_angle(x);
    let point = on_unit_circle(angle.rest, angle.quarters + quarters);
    return select(not_a_number(), point.y, is_finite(x));
}

// The cosine and the sine of r + quadrant * pi / 2, for r in [-pi / 4, pi / 4].
fn on_unit_circle(r: f32, quadrant: u32) -> vec2<f32> {
    let s = r * r;
    // Taylor series, with enough terms to be within half a ULP on this range.
    let sine = r + r * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0)));
    let tail = 1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0 - s / 3628800.0));
    let cosine = 1.0 + s * (-0.5 + s * tail);
    let point = select(vec2(cosine, sine), vec2(-sine, cosine), (quadrant & 1u) != 0u);
    return select(point, -point, (quadrant & 2u) != 0u);
}

// e^(2 pi i k / n) for k < n <= 2^28. Multiples of a quarter turn are removed in integer
// arithmetic, which is exact.
fn root_of_unity(k: u32, n: u32) -> vec2<f32> {
    let eighths = 8u * k;
    let quadrant = u32(eighths > n) + u32(eighths > 3u * n) + u32(eighths > 5u * n) + u32(eighths > 7u * n);
    return on_unit_circle(f32(i32(4u * k) - i32(quadrant * n)) * 1.57079633 / f32(n), quadrant);
}

fn sin_float(x: f32) -> f32 {
    return times_sign_of(x, sine_after(x, 0u));
}

fn cos_float(x: f32) -> f32 {
    return sine_after(x, 1u);
}

fn tan_float(x: f32) -> f32 {
    let angle = reduced_angle(x);
    let r = angle.rest;
    let s = r * r;
    var p = fma(0.00437238393, s, 9.8771372e-05);
    p = fma(p, s, 0.0108271251);
    p = fma(p, s, 0.0212862901);
    p = fma(p, s, 0.0540589057);
    p = fma(p, s, 0.133326754);
    p = fma(p, s, 0.333333492);
    let tangent = fenced(fma(r * s, p, r));
    let result = select(tangent, -1.0 / tangent, (angle.quarters & 1u) != 0u);
    return select(not_a_number(), select(times_sign_of(x, result), x, is_tiny(x)), is_finite(x));
}

// (t, asin(t) - t), as two terms so that a caller can subtract each from pi / 2 without losing
// digits. For |x| <= 0.5, t is |x|. Otherwise t is sqrt((1 - |x|) / 2), for which
// asin(t) = acos(|x|) / 2.
fn arcsine_parts(x: f32) -> vec2<f32> {
    let a = magnitude_up_to(x, 1.0);
    let s = select(a * a, fma(-0.5, a, 0.5), a > 0.5);
    let t = select(a, sqrt_value(s), a > 0.5);
    var p = fma(0.0421583056, s, 0.0241847783);
    p = fma(p, s, 0.0454691499);
    p = fma(p, s, 0.0749530941);
    p = fma(p, s, 0.166667521);
    return vec2(t, t * s * p);
}

fn half_pi_minus(parts: vec2<f32>) -> f32 {
    return fenced(HALF_PI_HIGH - parts.x) + fenced(HALF_PI_LOW - parts.y);
}

fn nan_outside_one(x: f32, result: f32) -> f32 {
    return select(result, not_a_number(), magnitude_bits(x) > 0x3f800000u);
}

fn asin_float(x: f32) -> f32 {
    let parts = arcsine_parts(x);
    let size = select(parts.x + parts.y, half_pi_minus(2.0 * parts), abs(x) > 0.5);
    return nan_outside_one(x, select(times_sign_of(x, size), x, is_tiny(x)));
}

fn acos_float(x: f32) -> f32 {
    let parts = arcsine_parts(x);
    let middle = half_pi_minus(select(parts, -parts, x < 0.0));
    let ends = 2.0 * select(parts.x + parts.y, half_pi_minus(parts), x < 0.0);
    return nan_outside_one(x, select(middle, ends, abs(x) > 0.5));
}

// (t, atan(t) - t), for t in [0, 1].
fn arctangent_parts(t: f32) -> vec2<f32> {
    let square = t * t;
    var p = fma(0.00292035984, square, -0.0163665209);
    p = fma(p, square, 0.0432094261);
    p = fma(p, square, -0.0755199343);
    p = fma(p, square, 0.106658928);
    p = fma(p, square, -0.142110243);
    p = fma(p, square, 0.199937686);
    p = fma(p, square, -0.333331525);
    return vec2(t, t * square * p);
}

// The angle of the point (x, y). It first finds the angle from the nearest axis, at most pi / 4.
fn atan2_float(y: f32, x: f32) -> f32 {
    let larger = from_bits(max(magnitude_bits(x), magnitude_bits(y)));
    let smaller = from_bits(min(magnitude_bits(x), magnitude_bits(y)));
    // Treat two infinities as a point on a diagonal, and two zeros as a point on the x axis.
    let ratio = select(1.0, divide_float(smaller, larger), is_finite(smaller));
    let parts = arctangent_parts(select(ratio, 0.0, is_zero(smaller)));
    let is_left = bitcast<u32>(x) >= SIGN_BIT;
    let steep = half_pi_minus(select(parts, -parts, is_left));
    let shallow = select(parts.x + parts.y, 2.0 * half_pi_minus(0.5 * parts), is_left);
    let size = select(shallow, steep, magnitude_bits(y) > magnitude_bits(x));
    return keep_nan(larger, copysign_float(size, y));
}
