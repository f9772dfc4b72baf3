$ include "rows.wgsl"

// Divides each row by its root mean square. If CENTRED, the row's mean is taken off first.

// The sum of the deviations from a known number, and the sum of their squares.
alias Total = vec2<f32>;
const MEAN = 0u;
const MOMENTS = 1u;
const PASSES = 2u;

fn empty_total(pass_number: u32) -> Total {
    return Total();
}

fn term_of(pass_number: u32, x: f32, centre: f32) -> Total {
    let deviation = x - centre;
    return select(Total(deviation, deviation * deviation), Total(x, 0.0), pass_number == MEAN);
}

fn combine(pass_number: u32, a: Total, b: Total) -> Total {
    return a + b;
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let part = row_part(workgroup.x, invocation);
    let count = f32(params.length);
    var rough_mean = 0.0;
    if CENTRED {
        rough_mean = reduce_row(part, MEAN, 0.0).x / count;
    }
    let moments = reduce_row(part, MOMENTS, rough_mean) / count;
    // The rounding error of the rough mean. It matters where the mean dwarfs the spread.
    let drift = select(0.0, moments.x, CENTRED);
    let variance = keep_nan(moments.y, max(moments.y - drift * drift, 0.0));
    let scale = 1.0 / sqrt(variance + params.eps);
    for (var i = part.first; i < part.end; i += PER_ROW) {
        let deviation = prologue(i) - rough_mean;
        epilogue(i, (keep_nan(deviation, fenced(deviation)) - drift) * scale);
    }
}
