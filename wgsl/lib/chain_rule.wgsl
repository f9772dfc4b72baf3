// slope * grad, except that a zero slope gives 0 even if `grad` is infinite or NaN. For example,
// the gradient of sqrt(relu(x)) is then 0 for x < 0.
fn chain_float(slope: f32, grad: f32) -> f32 {
    return select(slope * grad, 0.0, is_zero(slope));
}
