// prelu(x, weight) = x if x > 0, else weight * x
fn prelu_float(x: f32, weight: f32) -> f32 {
    return keep_nan(x, select(times_parameter(weight, x), x, is_positive(x)));
}
