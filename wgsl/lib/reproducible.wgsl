// The elementary functions that random numbers need, with the same bits on every adapter.
//
// Drivers differ in fma, division and the built-in functions, but they all round additions and
// multiplications the same way. So these functions use only those two operations, and pass each
// result through `fenced` so that no compiler merges it with the next. They use Taylor series and
// Newton's method, and are accurate to a few ULP for finite normal arguments.

fn fenced_sum(a: f32, b: f32) -> f32 {
    return fenced(a + b);
}

fn fenced_product(a: f32, b: f32) -> f32 {
    return fenced(a * b);
}

// One step of Horner's rule.
fn fenced_horner(p: f32, x: f32, coefficient: f32) -> f32 {
    return fenced_sum(fenced_product(p, x), coefficient);
}

fn refine_inverse_root(y: f32, x: f32) -> f32 {
    let residual = fenced_horner(fenced_product(x, y), fenced_product(y, -0.5), 0.5);
    return fenced_horner(y, residual, y);
}

// 1 / sqrt(x). Halving the exponent gives a first guess within 4%.
fn reproducible_inverse_root(x: f32) -> f32 {
    let guess = from_bits(0x5f3759dfu - (bitcast<u32>(x) >> 1u));
    return refine_inverse_root(refine_inverse_root(refine_inverse_root(guess, x), x), x);
}

// -ln(x) for x below 1. With x = m * 2^-k and m in [1/2, 1), -ln(m) = 2 atanh((1 - m) / (1 + m)).
fn reproducible_minus_log(x: f32) -> f32 {
    let k = 126 - (bitcast<i32>(x) >> 23u);
    let m = bitcast<f32>(bitcast<i32>(x) + (k << 23u));
    let root = reproducible_inverse_root(fenced_sum(1.0, m));
    let s = fenced_product(fenced_sum(1.0, -m), fenced_product(root, root));
    let square = fenced_product(s, s);
    var p = fenced_horner(2.0 / 13.0, square, 2.0 / 11.0);
    p = fenced_horner(p, square, 2.0 / 9.0);
    p = fenced_horner(p, square, 2.0 / 7.0);
    p = fenced_horner(p, square, 2.0 / 5.0);
    p = fenced_horner(p, square, 2.0 / 3.0);
    p = fenced_horner(p, square, 2.0);
    return fenced_horner(f32(k), 0.693147182, fenced_product(p, s));
}

// cos(2 pi x) for x in [0, 1], as the sine of an angle within a quarter turn.
fn reproducible_cos_of_turns(x: f32) -> f32 {
    let angle = fenced_product(fenced_sum(abs(fenced_sum(x, -0.5)), -0.25), 6.28318548);
    let square = fenced_product(angle, angle);
    var p = fenced_horner(-1.0 / 39916800.0, square, 1.0 / 362880.0);
    p = fenced_horner(p, square, -1.0 / 5040.0);
    p = fenced_horner(p, square, 1.0 / 120.0);
    p = fenced_horner(p, square, -1.0 / 6.0);
    return fenced_horner(fenced_product(p, square), angle, angle);
}

// e^x for x from -80 to 0, as 2^n * e^r with r in [0, ln 2).
fn reproducible_exp(x: f32) -> f32 {
    let octaves = fenced_product(x, 1.44269502);
    let n = floor(octaves);
    let r = fenced_product(fenced_sum(octaves, -n), 0.693147182);
    var p = fenced_horner(1.0 / 40320.0, r, 1.0 / 5040.0);
    p = fenced_horner(p, r, 1.0 / 720.0);
    p = fenced_horner(p, r, 1.0 / 120.0);
    p = fenced_horner(p, r, 1.0 / 24.0);
    p = fenced_horner(p, r, 1.0 / 6.0);
    p = fenced_horner(p, r, 0.5);
    p = fenced_horner(p, r, 1.0);
    return times_power_of_two(fenced_horner(p, r, 1.0), i32(n));
}
