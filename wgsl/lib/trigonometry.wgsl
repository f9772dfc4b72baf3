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
    let r = select(left, abs(x), is_small);
    let s = r * r;
    // Taylor's series, which is within half a ULP on [-pi / 4, pi / 4] at these lengths.
    let sine = r + r * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0)));
    let tail = 1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0 - s / 3628800.0));
    let cosine = 1.0 + s * (-0.5 + s * tail);
    let quadrant = nearest + quarters;
    let size = select(sine, cosine, (quadrant & 1u) != 0u);
    return select(not_a_number(), select(size, -size, (quadrant & 2u) != 0u), is_finite(x));
}

fn sin_float(x: f32) -> f32 {
    return times_sign_of(x, sine_after(x, 0u));
}

fn cos_float(x: f32) -> f32 {
    return sine_after(x, 1u);
}
