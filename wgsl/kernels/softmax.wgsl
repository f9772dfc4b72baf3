$ include "rows.wgsl"

// Softmax or, if LOG, its logarithm: one pass finds a row's maximum, and one sums its powers.

alias Total = vec2<f32>;
const MAXIMUM = 0u;
const POWERS = 1u;
const PASSES = 2u;

fn empty_total(pass_number: u32) -> Total {
    return Total(select(0.0, -3.4028234e38f, pass_number == MAXIMUM), 0.0);
}

fn term_of(pass_number: u32, x: f32, largest: f32) -> Total {
    if pass_number == MAXIMUM {
        return Total(x, 0.0);
    }
    // The largest elements give exactly 1. They are summed apart, or they would drown the rest.
    let shifted = x - largest;
    return select(Total(0.0, exp_value(shifted)), Total(1.0, 0.0), is_zero(shifted));
}

fn combine(pass_number: u32, a: Total, b: Total) -> Total {
    // This max drops NaN, which still reaches every result through the sum.
    return select(a + b, Total(max(a.x, b.x), 0.0), pass_number == MAXIMUM);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let part = row_part(workgroup.x, invocation);
    let largest = reduce_row(part, MAXIMUM, 0.0).x;
    let powers = reduce_row(part, POWERS, largest);
    // Only a row of nothing but -inf sums to zero, and it has no softmax.
    let sum = select(powers.x + powers.y, not_a_number(), is_zero(powers.x + powers.y));
$ if LOG
    let log_sum = select(log_value(sum), log_one_plus(powers.y), is_finite(sum) & (sum < 2.0));
    for (var i = part.first; i < part.end; i += PER_ROW) {
        epilogue(i, fenced(prologue(i) - largest) - log_sum);
    }
$ else
    let reciprocal = 1.0 / sum;
    for (var i = part.first; i < part.end; i += PER_ROW) {
        epilogue(i, exp_value(fenced(prologue(i) - largest)) * reciprocal);
    }
$ endif
}
