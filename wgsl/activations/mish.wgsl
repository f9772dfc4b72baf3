// mish(x) = x tanh(ln(1 + e^x))
//
// With e = e^-|x|, this is w (1 - (e / 2) (1 - q)), where
//   x < 0:   w = x e,   q = e^2 / (2 + 2e + e^2)
//   x >= 0:  w = x,     q = (1 - 2e + 2e^2) / (1 + 2e + 2e^2)
// The quotient makes up at most a sixth of the result, so its error hardly shows.
fn mish_value(x: f32) -> f32 {
    let parts = decay_parts(x);
    let e = exp_from(parts);
    let negative = x < 0.0;
    let w = select(x, -times_exp_from(magnitude_up_to(x, DECAY_END), parts), negative);

    let square = e * e;
    let even = select(square + 0.5, square, negative);
    let q = select(even - e, even, negative) / (even + select(e, fma(2.0, e, 2.0), negative));
    let half_e = 0.5 * e;
    return select(fma(w, fma(half_e, q, -half_e), w), x, (x > 20.0) | is_nan(x));
}

fn mish_slope(x: f32) -> f32 {
    // With n = e^x (e^x + 2), the tanh is 1 - 2 / (n + 2).
    let bounded = clamp(x, -DECAY_END, 20.0);
    let e = exp_from(exp_parts(bounded));
    let n = e * (e + 2.0);
    let reciprocal = 1.0 / (n + 2.0);
    let bend = 4.0 * bounded * (fma(e, e, e) * reciprocal);
    return keep_nan(x, select((n + bend) * reciprocal, 1.0, x >= 20.0));
}
