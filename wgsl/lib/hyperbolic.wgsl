// The hyperbolic functions and their inverses, except for tanh, which is in wgsl/activations. The
// built-ins are specified by formulas that cancel near zero and overflow early.

// For x at least this large, x + sqrt(x^2 + 1) and x + sqrt(x^2 - 1) both round to 2 (1 + x).
const ASYMPTOTE = 0x1p25f;

// (e^|x| / 2, e^-|x| / 2). The halving is done in the exponent, because e^|x| / 2 is still finite
// for some x where e^|x| overflows.
fn exp_halves(x: f32) -> vec2<f32> {
    let parts = exp_parts(magnitude_up_to(x, 90.0));
    let rising = exp_or_infinity(ExpParts(parts.excess, parts.power - 1));
    return vec2(rising, 0.25 / magnitude_up_to(rising, 0x1p30f));
}

fn cosh_float(x: f32) -> f32 {
    let halves = exp_halves(x);
    return keep_nan(x, halves.x + halves.y);
}

fn sinh_float(x: f32) -> f32 {
    // For |x| < 1 the subtraction would lose digits, so use the Taylor series.
    let small = magnitude_up_to(x, 1.0);
    let s = small * small;
    let p = fma(fma(fma(1.0 / 362880.0, s, 1.0 / 5040.0), s, 1.0 / 120.0), s, 1.0 / 6.0);
    let halves = exp_halves(x);
    let size = select(halves.x - halves.y, fma(small * s, p, small), small < 1.0);
    return select(times_sign_of(x, size), x, is_nan(x) | is_tiny(x));
}

// ln(1 + excess), or ln(2 |x|) if |x| >= ASYMPTOTE, where computing `excess` may overflow.
fn log_or_asymptote(x: f32, excess: f32) -> f32 {
    let is_far = magnitude_up_to(x, ASYMPTOTE) == ASYMPTOTE;
    return log_one_plus_scaled(select(excess, abs(x), is_far), i32(is_far));
}

fn asinh_float(x: f32) -> f32 {
    let a = magnitude_up_to(x, ASYMPTOTE);
    let size = log_or_asymptote(x, a + fenced(a * a / (1.0 + sqrt_value(fma(a, a, 1.0)))));
    return select(x, times_sign_of(x, size), is_finite(x) & !is_tiny(x));
}

fn acosh_float(x: f32) -> f32 {
    let t = fenced(magnitude_up_to(x, ASYMPTOTE) - 1.0);
    let result = log_or_asymptote(x, t + sqrt_value(fma(t, t, 2.0 * t)));
    return select(select(x, result, is_finite(x)), not_a_number(), is_less(x, 1.0));
}

// ln(1 + 2a / (1 - a)) / 2 with a = |x|. The quotient is written as 2 (a + a^2 / (1 - a)), so that
// the error of the division affects only the second term.
fn atanh_float(x: f32) -> f32 {
    let a = magnitude_up_to(x, 1.0);
    let inside = 0.5 * log_one_plus_scaled(2.0 * (a + fenced(a * a / fenced(1.0 - a))), 0);
    let edge = select(not_a_number(), infinity(), magnitude_bits(x) == 0x3f800000u);
    return select(times_sign_of(x, select(edge, inside, a < 1.0)), x, is_tiny(x));
}
