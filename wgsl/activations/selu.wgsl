// selu(x) = gain * elu(x, alpha), with the constants that keep a mean of 0 and a variance of 1.
const SELU_GAIN = 1.05070098735548f;
const SELU_GAIN_TIMES_ALPHA = 1.75809934084738f;

fn selu_value(x: f32) -> f32 {
    let below = SELU_GAIN_TIMES_ALPHA * exp_minus_one_from(decay_parts(x));
    return keep_nan(x, select(below, SELU_GAIN * x, is_positive(x)));
}

fn selu_slope(x: f32) -> f32 {
    return keep_nan(x, select(SELU_GAIN_TIMES_ALPHA * decay(x), SELU_GAIN, is_positive(x)));
}
