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

// The tanh form, x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2, is x sigmoid(z) with z twice
// the argument of the tanh. That way the lower tail does not cancel.
const GELU_LINEAR = 1.59576912160573f;
const GELU_CUBIC = 0.0713548162726003f;

fn gelu_tanh_value(x: f32) -> f32 {
    let bounded = clamp(x, -16.0, 16.0);
    let z = bounded * fma(bounded * bounded, GELU_CUBIC, GELU_LINEAR);
    return keep_nan(x, times_sigmoid(x, z));
}

fn gelu_tanh_slope(x: f32) -> f32 {
    let bounded = clamp(x, -16.0, 16.0);
    let square = bounded * bounded;
    let z = bounded * fma(square, GELU_CUBIC, GELU_LINEAR);
    let stretch = bounded * fma(square, 3.0 * GELU_CUBIC, GELU_LINEAR);
    return keep_nan(x, times_sigmoid_slope(z, stretch));
}
