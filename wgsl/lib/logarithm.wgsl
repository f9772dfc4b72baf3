// ln(1 + e) for e in [0, 1], without the rounding of 1 + e and without a division.
// The coefficients come from tools/fit_polynomials.py.
fn log_one_plus(e: f32) -> f32 {
    let square = e * e;
    var p = fma(-0.00329046859, square, fma(0.0200862419, e, -0.057457231));
    p = fma(p, square, fma(0.106611282, e, -0.153448805));
    p = fma(p, square, fma(0.196921021, e, -0.24958019));
    p = fma(fma(p, e, 0.333304644), e, -0.499999315);
    return fma(p * e, e, e);
}
