// sin and cos. The built-ins are specified only within one turn, and there only to 2^-11.

// A word of zeros, then the first 192 bits of 1 / (2 pi).
const TURNS_PER_RADIAN = array<u32, 7>(0x00000000u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);

fn turn_bits(first: u32) -> u32 {
    var words = TURNS_PER_RADIAN;
    let shift = first & 31u;
    return (words[first >> 5u] << shift) | ((words[(first >> 5u) + 1u] >> 1u) >> (31u - shift));
}

// sin(|x| + quarters * pi / 2). Whole turns are dropped in integer arithmetic, which is exact
// for every float and which no compiler can reassociate.
fn sine_after(x: f32, quarters: u32) -> f32 {
    let parts = significand_and_exponent(x);
    let first = clamp(parts.y, 118u, 254u) - 118u;
    let middle = turn_bits(first + 32u);
    let turns = add_int(
        Int(parts.x * middle, parts.x * turn_bits(first) + high_word(parts.x, middle)),
        Int(high_word(parts.x, turn_bits(first + 64u)), 0u),
    );
    let is_small = abs(x) < 0.78;
    let nearest = select((turns.y + 0x20000000u) >> 30u, 0u, is_small);
    let left = int_to_float(Int(turns.x, turns.y - (nearest << 30u))) * 3.40612158e-19;
    let point = on_unit_circle(select(left, abs(x), is_small), nearest + quarters);
    return select(not_a_number(), point.y, is_finite(x));
}

// The cosine and the sine of r + quadrant * pi / 2, for r in [-pi / 4, pi / 4].
fn on_unit_circle(r: f32, quadrant: u32) -> vec2<f32> {
    let s = r * r;
    // Taylor's series, which is within half a ULP on that range at these lengths.
    let sine = r + r * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0)));
    let tail = 1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0 - s / 3628800.0));
    let cosine = 1.0 + s * (-0.5 + s * tail);
    let point = select(vec2(cosine, sine), vec2(-sine, cosine), (quadrant & 1u) != 0u);
    return select(point, -point, (quadrant & 2u) != 0u);
}

// e^(2 pi i k / n) for k < n <= 2^28. Whole quarter turns come off in integers, so they are exact.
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
