// pow, with NumPy's special values. The built-in has none for a base of zero or below.

fn pow_float(base: f32, exponent: f32) -> f32 {
    let whole = !is_finite(exponent) | (floor(exponent) == exponent);
    let odd = whole & is_finite(exponent) & (floor(0.5 * exponent) != 0.5 * exponent);
    let is_small_count = whole & (magnitude_bits(exponent) <= 0x40e00000u) & (exponent > 0.0);
    let size = select(
        pow_of_magnitude(abs(base), exponent),
        small_power(abs(base), u32(clamp(exponent, 0.0, 7.0))),
        is_small_count,
    );
    let undefined = !are_ordered(base, exponent) | (!whole & is_finite(base) & is_less(base, 0.0));
    let result = select(select(size, times_sign_of(base, size), odd), not_a_number(), undefined);
    return select(result, 1.0, is_zero(exponent) | (bitcast<u32>(base) == 0x3f800000u));
}

// By multiplication, so that small whole powers of small whole numbers are exact.
fn small_power(size: f32, count: u32) -> f32 {
    let square = size * size;
    let low = select(1.0, size, (count & 1u) != 0u) * select(1.0, square, (count & 2u) != 0u);
    return low * select(1.0, square * square, (count & 4u) != 0u);
}

// With size = m * 2^e and m near 1, this is 2^(y e) * exp(y log m). Taking the whole part of
// y e exactly keeps the error from growing with the size of the result.
fn pow_of_magnitude(size: f32, y: f32) -> f32 {
    let lifted = bitcast<i32>(lifted_magnitude(size));
    let octave = (lifted - ROOT_OF_HALF_BITS) >> 23u;
    let e = f32(octave - select(0, 24, is_below_normal(size)));
    let log_m = log_value(bitcast<f32>(lifted - (octave << 23u)));
    let y_bounded = clamp(y, -0x1p40f, 0x1p40f);
    let y_high = from_bits(bitcast<u32>(y_bounded) & 0xfffff000u);
    let octaves = round(y_bounded * (e + log_m * LOG2_OF_E));
    let fraction = fenced(y_high * e - octaves) + fenced(y_bounded - y_high) * e;
    let near_one = exp_value(fraction * 0.693147182 + y_bounded * log_m);
    let power = i32(clamp(octaves, -200.0, 200.0));
    let half = power >> 1u;
    let first = fenced(near_one * bitcast<f32>((half + 127) << 23u));
    let scaled = first * bitcast<f32>((power - half + 127) << 23u);
    let grows = is_less(1.0, size) == is_positive(y);
    let saturates = (abs(octaves) > 200.0) | is_zero(size) | !is_finite(size);
    return select(scaled, select(0.0, infinity(), grows), saturates);
}
