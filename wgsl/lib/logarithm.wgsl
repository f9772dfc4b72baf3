// The logarithms. The coefficients come from tools/fit_polynomials.py.

const ROOT_OF_HALF_BITS = 0x3f3504f3;

// Splits |x| into a fraction between sqrt(1/2) and sqrt(2), and a power of two. x must be finite
// and not 0.
fn scaled_near_one(x: f32) -> Scaled {
    let bits = bitcast<i32>(lifted_magnitude(x));
    let power = (bits - ROOT_OF_HALF_BITS) >> 23u;
    return Scaled(bitcast<f32>(bits - (power << 23u)), power - select(0, 24, is_below_normal(x)));
}

// `result` if x is finite and positive. Otherwise, the special value that every logarithm has
// there: -inf for 0, inf for inf, and NaN for a negative x or NaN.
fn within_log_domain(x: f32, result: f32) -> f32 {
    let real = select(not_a_number(), select(x, result, is_finite(x)), is_positive(x));
    return select(real, from_bits(SIGN_BIT | INFINITY_BITS), is_zero(x));
}

// ln((1 + f) * 2^k), for 1 + f between sqrt(1/2) and sqrt(2).
fn log_from_parts(f: f32, k: f32) -> f32 {
    var p = fma(-0.0762317032, f, 0.129147291);
    p = fma(p, f, -0.132475004);
    p = fma(p, f, 0.141805962);
    p = fma(p, f, -0.166084304);
    p = fma(p, f, 0.200020134);
    p = fma(p, f, -0.250016093);
    p = fma(p, f, 0.333333254);
    p = fma(p, f, -0.499999881);
    return fma(k, LN2_HIGH, f + fma(f * f, p, k * LN2_LOW));
}

fn log2_float(x: f32) -> f32 {
    let parts = scaled_near_one(x);
    let rest = fenced(log_from_parts(fenced(parts.fraction - 1.0), 0.0));
    return within_log_domain(x, fma(rest, LOG2_OF_E, f32(parts.power)));
}

// log10(2) in two parts. The first has 14 bits, so its product with any exponent is exact.
const LOG10_OF_2_HIGH = 0.301025390625f;
const LOG10_OF_2_LOW = 4.60503898e-6f;
const LOG10_OF_E = 0.434294482f;

fn log10_float(x: f32) -> f32 {
    let parts = scaled_near_one(x);
    let k = f32(parts.power);
    let rest = fenced(log_from_parts(fenced(parts.fraction - 1.0), 0.0));
    return within_log_domain(x, fma(k, LOG10_OF_2_HIGH, fenced(fma(rest, LOG10_OF_E, k * LOG10_OF_2_LOW))));
}

// ln((1 + x) * 2^octaves) for any finite x above -1. The rounded sum 1 + x is used only to choose
// the power of two, so `f` keeps every digit of a small x.
fn log_one_plus_scaled(x: f32, octaves: i32) -> f32 {
    let power = (bitcast<i32>(1.0 + x) - ROOT_OF_HALF_BITS) >> 23u;
    let scale = bitcast<f32>(max(127 - power, 0) << 23u);
    let f = fenced(bitcast<f32>(bitcast<i32>(x) - (power << 23u)) + fenced(scale - 1.0));
    return log_from_parts(f, f32(power + octaves));
}

fn log1p_float(x: f32) -> f32 {
    let is_plain = is_finite(x) & !is_tiny(x);
    let real = select(x, log_one_plus_scaled(x, 0), is_plain);
    let edge = select(not_a_number(), from_bits(SIGN_BIT | INFINITY_BITS), bitcast<u32>(x) == 0xbf800000u);
    return select(edge, real, is_less(-1.0, x));
}

// ln(1 + e) for e in [0, 1]. The narrow range makes it cheaper than `log_one_plus_scaled`.
fn log_one_plus(e: f32) -> f32 {
    let square = e * e;
    var p = fma(-0.00329046859, square, fma(0.0200862419, e, -0.057457231));
    p = fma(p, square, fma(0.106611282, e, -0.153448805));
    p = fma(p, square, fma(0.196921021, e, -0.24958019));
    p = fma(fma(p, e, 0.333304644), e, -0.499999315);
    return fma(p * e, e, e);
}
