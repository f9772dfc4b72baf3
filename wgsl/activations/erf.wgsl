// erf(x). The coefficients come from tools/fit_polynomials.py.
const ROOT_OF_TWO = 1.41421356237310f;

fn erf_value(x: f32) -> f32 {
    let a = magnitude_up_to(x, 9.0);
    let square = a * a;
    var p = fma(7.80690316e-05, square, -0.00079978531);
    p = fma(p, square, 0.0051871622);
    p = fma(p, square, -0.0268533472);
    p = fma(p, square, 0.112835787);
    p = fma(p, square, -0.37612626);
    p = fma(p, square, 0.128379166);
    let outer = fma(-2.0, normal_tail(a * ROOT_OF_TWO), 1.0);
    return keep_nan(x, times_sign_of(x, select(outer, fma(a, p, a), a < 1.0)));
}

fn erf_slope(x: f32) -> f32 {
    // The factor is 2 / sqrt(pi).
    return keep_nan(x, 1.12837916709551 * decay(x * x));
}
