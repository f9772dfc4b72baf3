// x sigmoid(z): the shape of silu, swish and the tanh form of gelu.

fn times_sigmoid(x: f32, z: f32) -> f32 {
    // Either side needs only x sigmoid(-|z|), whose tail outlives that of the sigmoid itself.
    let parts = decay_parts(z);
    let half_tail = times_exp_from(magnitude_up_to(0.5 * x, 0x1p127f), parts);
    let lower = times_sign_of(x, 2.0 * over_one_plus(half_tail, exp_from(parts)));
    return select(lower, x - lower, z > 0.0);
}

// Its derivative, given x dz/dx as `stretch`.
fn times_sigmoid_slope(z: f32, stretch: f32) -> f32 {
    let e = decay(z);
    let lower = over_one_plus(e, e);
    // The clamp acts only where e is 0, and keeps 0 * inf away.
    let bend = clamp(stretch, -1e4, 1e4) * over_one_plus(lower, e);
    return select(lower, 1.0 - lower, z > 0.0) + bend;
}
