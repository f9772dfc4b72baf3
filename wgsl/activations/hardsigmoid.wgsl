// hardsigmoid(x) = clamp(alpha x + beta, 0, 1)
// The line alpha x + beta is 0 at `zero_at` and 1 at `one_at`. Computing it as alpha (x - zero_at)
// avoids cancellation near its root. `level` is normally 0. If the line is too flat to have a root
// in float32, `level` is beta, and `zero_at` and `one_at` are both 0.
fn hardsigmoid_value(x: f32, alpha: f32, level: f32, zero_at: f32, one_at: f32) -> f32 {
    let line = times_parameter(alpha, fenced(x - zero_at)) + level;
    return keep_nan(x, clamp(line, 0.0, 1.0));
}

fn hardsigmoid_slope(x: f32, alpha: f32, level: f32, zero_at: f32, one_at: f32) -> f32 {
    let rising = is_less(min(zero_at, one_at), x) & is_less(x, max(zero_at, one_at));
    return keep_nan(x, select(0.0, alpha, rising));
}
