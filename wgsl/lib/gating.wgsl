// x * sigmoid(z) and its derivative. silu, swish and the tanh form of gelu are all of this form.

fn times_sigmoid(x: f32, z: f32) -> f32 {
    // Compute x sigmoid(-|z|); for z > 0 the result is x minus that. x is multiplied in before the
    // exponent is applied, because the product can be a normal number when the sigmoid underflows.
    let parts = decay_parts(z);
    let half_tail = times_exp_from(magnitude_up_to(0.5 * x, 0x1p127f), parts);
    let lower = times_sign_of(x, 2.0 * over_one_plus(half_tail, exp_from(parts)));
    return select(lower, x - lower, z > 0.0);
}

// The derivative of x sigmoid(z) with respect to x. `stretch` is x dz/dx.
fn times_sigmoid_slope(z: f32, stretch: f32) -> f32 {
    let e = decay(z);
    let lower = over_one_plus(e, e);
    // The clamp has an effect only where e is 0. It prevents 0 * inf.
    let bend = clamp(stretch, -1e4, 1e4) * over_one_plus(lower, e);
    return select(lower, 1.0 - lower, z > 0.0) + bend;
}
