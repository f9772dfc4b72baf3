// exp and the functions built on it. WGSL's built-in exp may be dozens of ULP off. The coefficients
// come from tools/fit_polynomials.py.

const LOG2_OF_E = 1.44269504f;
// ln 2 in two parts. The first has 15 bits, so its product with any exponent is exact.
const LN2_HIGH = 0.693145751953125f;
const LN2_LOW = 1.42860682e-6f;
// At this x, e^-x is 2^-255, so multiplying any finite float32 by it underflows to zero.
const DECAY_END = 176.75f;

// The number (1 + excess) * 2^power, with excess in [-0.3, 0.42]. Keeping the parts separate
// lets a caller subtract 1 without cancellation, or apply the power last.
struct ExpParts {
    excess: f32,
    power: i32,
}

// e^(high + low), for |high| < 177 and |low| < 1. This is more accurate than rounding the sum to
// float32 and calling `exp_parts`.
fn exp_parts_of_sum(high: f32, low: f32) -> ExpParts {
    let n = round((high + low) * LOG2_OF_E);
    return exp_parts_reduced(fenced(fma(n, -LN2_HIGH, high)), fma(n, -LN2_LOW, low), n);
}

// e^x, for |x| < 177.
fn exp_parts(x: f32) -> ExpParts {
    let n = round(x * LOG2_OF_E);
    return exp_parts_reduced(fenced(fma(n, -LN2_HIGH, x)), n * -LN2_LOW, n);
}

// 2^n * e^(high + low), for a whole n and |high + low| <= ln(2) / 2.
fn exp_parts_reduced(high: f32, low: f32, n: f32) -> ExpParts {
    let r = high + low;
    let square = r * r;
    let upper = fma(0.00138706458, square, fma(0.00836625881, r, 0.0416674353));
    let p = fma(upper, square, fma(0.166665465, r, 0.49999997));
    return ExpParts(high + fma(square, p, low), whole_to_integer(n));
}

// e^-|x|, for any x.
fn decay_parts(x: f32) -> ExpParts {
    return exp_parts(-magnitude_up_to(x, DECAY_END));
}

// 2^power, or 0 below the normal range.
fn exp_scale(parts: ExpParts) -> f32 {
    return bitcast<f32>(max(parts.power + 127, 0) << 23u);
}

fn exp_from(parts: ExpParts) -> f32 {
    return (1.0 + parts.excess) * exp_scale(parts);
}

// Like `exp_from`, but accepts numbers up to 2^129, and returns infinity on overflow.
fn exp_or_infinity(parts: ExpParts) -> f32 {
    // On overflow the bits are at or above those of infinity, so an integer min gives infinity.
    let bits = bitcast<u32>(times_power_of_two(1.0 + parts.excess, parts.power));
    return from_bits(min(bits, INFINITY_BITS));
}

fn exp_minus_one_from(parts: ExpParts) -> f32 {
    let scale = exp_scale(parts);
    return fma(scale, parts.excess, fenced(scale - 1.0));
}

// size * e^x, for size in [0, 2^127] and the parts of e^x with x <= 0. The result is accurate even
// if e^x alone would underflow.
fn times_exp_from(size: f32, parts: ExpParts) -> f32 {
    return times_power_of_two(fma(size, parts.excess, size), parts.power);
}

// e^-|x|
fn decay(x: f32) -> f32 {
    return exp_from(decay_parts(x));
}

fn expm1_float(x: f32) -> f32 {
    let parts = exp_parts(clamp(x, -89.0, 89.0));
    let result = select(exp_minus_one_from(parts), exp_or_infinity(parts), parts.power > 30);
    return select(result, x, is_nan(x) | is_tiny(x));
}
