// tanhshrink(x) = x - tanh(x). The coefficients come from tools/fit_polynomials.py.
fn tanhshrink_value(x: f32) -> f32 {
    // For |x| < 1 the subtraction would lose digits, so use a polynomial whose first term is
    // x^3 / 3.
    let a = abs(x);
    let square = a * a;
    var p = fma(-0.000208268233, square, 0.00115822465);
    p = fma(p, square, -0.0035389706);
    p = fma(p, square, 0.00893244427);
    p = fma(p, square, -0.0219153687);
    p = fma(p, square, 0.0539785624);
    p = fma(p, square, -0.13333413);
    p = fma(p, square, 0.333333343);

    // For |x| >= 1, use (a - 1) + (1 - tanh a). Both terms are positive, so nothing cancels.
    let e = decay(2.0 * a);
    let outer = max(a - 1.0, 0.0) + 2.0 * over_one_plus(e, e);
    return keep_nan(x, times_sign_of(x, select(outer, a * square * p, a < 1.0)));
}

fn tanhshrink_slope(x: f32) -> f32 {
    let t = tanh_value(x);
    return keep_nan(x, t * t);
}
