// A flat stretch stops any gradient, even an infinite one: that of sqrt(relu(x)) is 0 below zero.
fn chain_float(slope: f32, grad: f32) -> f32 {
    return select(slope * grad, 0.0, is_zero(slope));
}
