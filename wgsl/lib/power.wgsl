// pow, with NumPy's special values. The built-in is undefined for a base that is zero or negative.

fn pow_float(base: f32, exponent: f32) -> f32 {
    let whole = !is_finite(exponent) | ((floor(exponent) == exponent) & !is_below_normal(exponent));
    let odd = whole & is_finite(exponent) & (floor(0.5 * exponent) != 0.5 * exponent);
    let magnitude = abs_value(base);
    // Use repeated multiplication for whole exponents up to 4, or up to 7 if the base's square is
    // exact. Beyond that, the rounding errors of the products grow too large.
    let most = select(4.0, 7.0, bitcast<u32>(leading_half(base)) == bitcast<u32>(base));
    let is_small_count = whole & is_positive(exponent) & (magnitude_bits(exponent) <= bitcast<u32>(most));
    let size = select(
        pow_of_magnitude(magnitude, exponent),
        small_power(magnitude, u32(magnitude_up_to(exponent, 7.0))),
        is_small_count,
    );
    let undefined = !are_ordered(base, exponent) | (!whole & is_finite(base) & is_less(base, 0.0));
    let result = select(select(size, times_sign_of(base, size), odd), not_a_number(), undefined);
    return select(result, 1.0, is_zero(exponent) | (bitcast<u32>(base) == 0x3f800000u));
}

// size^count for count <= 7, by multiplication, so that small powers of small integers are exact.
fn small_power(size: f32, count: u32) -> f32 {
    let square = size * size;
    let low = select(1.0, size, (count & 1u) != 0u) * select(1.0, square, (count & 2u) != 0u);
    return low * select(1.0, square * square, (count & 4u) != 0u);
}

// The two points c, besides 1, around which `precise_log` expands its series, each as
// (c, high, low). c has few significant bits, high + low is ln c, and high is a multiple of 2^-16.
const CENTRE_BELOW_ONE = vec3(0.796875f, -0.22705078125f, -6.66938535e-06f);
const CENTRE_ABOVE_ONE = vec3(1.25f, 0.22314453125f, -9.7993579e-07f);

// ln(size) to about 32 bits, as (head, rest), where the head has 12 bits.
//
// Write size = m * 2^k, and let c be whichever of 1 and the two centres above is nearest to m. Then
// ln(size) = k ln 2 + ln c + 2 atanh(s), where s = (m - c) / (m + c) and |s| < 1 / 16.
fn precise_log(size: f32) -> vec2<f32> {
    let parts = scaled_near_one(size);
    let m = parts.fraction;
    let k = f32(parts.power);
    let centre = select(select(vec3(1.0, 0.0, 0.0), CENTRE_ABOVE_ONE, m > 1.12), CENTRE_BELOW_ONE, m < 0.89);

    let difference = fenced(m - centre.x);
    let sum_head = leading_half(m + centre.x);
    let sum_rest = fenced(fenced(centre.x - sum_head) + m);
    let reciprocal = 1.0 / (m + centre.x);
    let s_head = leading_half(difference * reciprocal);
    let s_rest = fenced(fma(-s_head, sum_rest, fenced(fma(-s_head, sum_head, difference))) * reciprocal);

    let s = fenced(s_head + s_rest);
    let square = s * s;
    let series = s * square * fma(fma(2.0 / 7.0, square, 2.0 / 5.0), square, 2.0 / 3.0);
    let exact = fenced(fma(k, LN2_HIGH, centre.y));
    let small = fenced(fma(2.0, s_rest, series) + fma(k, LN2_LOW, centre.z));
    let head = leading_half(fma(2.0, s_head, exact) + small);
    return vec2(head, fenced(fenced(fma(2.0, s_head, fenced(exact - head))) + small));
}

// size^y, computed as e^(y ln size). exp magnifies the relative error of that product by up to 88,
// so the product is also kept in two parts: an exact head and a small rest.
fn pow_of_magnitude(size: f32, y: f32) -> f32 {
    let logarithm = precise_log(size);
    let y_bounded = copysign_float(magnitude_up_to(y, 0x1p40f), y);
    let y_head = leading_half(y_bounded);
    let head = fenced(y_head * logarithm.x);
    let rest = fenced(fma(fenced(y_bounded - y_head), logarithm.x, y_bounded * logarithm.y));
    let parts = exp_parts_of_sum(head, rest);

    // Apply the power of two as two factors, because each factor must be a normal number.
    let half = parts.power >> 1u;
    let first = fenced(fenced(1.0 + parts.excess) * bitcast<f32>((half + 127) << 23u));
    let scaled = first * bitcast<f32>((parts.power - half + 127) << 23u);
    let grows = is_less(1.0, size) == is_positive(y);
    let saturates = (abs(head) > 110.0) | is_zero(size) | !is_finite(size);
    return select(scaled, select(0.0, infinity(), grows), saturates);
}
