// gelu(x) = x Phi(x) = max(x, 0) - |x| Phi(-|x|)
fn gelu_value(x: f32) -> f32 {
    let a = magnitude_up_to(x, NORMAL_TAIL_END);
    let fraction = over_one_plus_itself(a);
    let lower = times_exp_from(fraction, normal_tail_parts(a, fraction));
    return keep_nan(x, relu_value(x) - lower);
}

fn gelu_slope(x: f32) -> f32 {
    let a = magnitude_up_to(x, NORMAL_TAIL_END);
    let lower = normal_tail(a) - a * normal_density(a);
    return keep_nan(x, select(1.0 - lower, lower, x < 0.0));
}

// The tanh form, x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, equals x sigmoid(z), where
// z = GELU_LINEAR x + GELU_CUBIC x^3. The sigmoid avoids the cancellation in 1 + tanh for negative
// x.
const GELU_LINEAR = 1.59576912160573f;
const GELU_CUBIC = 0.0713548162726003f;

// The same two coefficients, each split into a head with few bits and a small rest.
const GELU_LINEAR_PARTS = vec2(1.59576892852783203125f, 1.93077899e-07f);
const GELU_CUBIC_PARTS = vec2(0.0712890625f, 6.57537726e-05f);
// For x below minus this value, the result underflows.
const GELU_TANH_END = 10.5f;

// e^-z for a = |x|. Rounding z would cause an error of up to 200 ULP, so z is kept as an exact head
// and a small rest. The head is computed at `grid`, the multiple of 1 / 32 nearest to a. There, the
// heads of the coefficients give z / x with no rounding.
fn gelu_tanh_decay(a: f32) -> ExpParts {
    let grid = round(32.0 * a) * 0x1p-5f;
    let square = grid * grid;
    let ratio = fma(square, GELU_CUBIC_PARTS.x, GELU_LINEAR_PARTS.x);
    let ratio_head = leading_half(ratio);
    let ratio_rest = fma(square, GELU_CUBIC_PARTS.y, fenced(ratio - ratio_head)) + GELU_LINEAR_PARTS.y;
    // The slope of z between the grid point and a.
    let secant = fma(fma(a, a + grid, square), GELU_CUBIC, GELU_LINEAR);
    return exp_parts_of_sum(-grid * ratio_head, fma(grid - a, secant, -grid * ratio_rest));
}

fn gelu_tanh_value(x: f32) -> f32 {
    let a = magnitude_up_to(x, GELU_TANH_END);
    let parts = gelu_tanh_decay(a);
    return keep_nan(x, relu_value(x) - over_one_plus(times_exp_from(a, parts), exp_from(parts)));
}

fn gelu_tanh_slope(x: f32) -> f32 {
    let bounded = clamp(x, -16.0, 16.0);
    let square = bounded * bounded;
    let z = bounded * fma(square, GELU_CUBIC, GELU_LINEAR);
    let stretch = bounded * fma(square, 3.0 * GELU_CUBIC, GELU_LINEAR);
    return keep_nan(x, times_sigmoid_slope(z, stretch));
}
