// softsign(x) = x / (1 + |x|)
fn softsign_value(x: f32) -> f32 {
    // Past 2^25 the quotient rounds to 1, so limiting |x| is harmless. It also prevents inf / inf.
    return keep_nan(x, times_sign_of(x, over_one_plus_itself(magnitude_up_to(x, 0x1p30f))));
}

fn softsign_slope(x: f32) -> f32 {
    let reciprocal = 1.0 / (1.0 + magnitude_up_to(x, 0x1p100f));
    return keep_nan(x, reciprocal * reciprocal);
}
