$ include "rows.wgsl"

$ include "rows_write.wgsl"

// RMS norm, which divides each row by its root mean square. If CENTRED, the row's mean is
// subtracted first, which gives layer norm.

// The MEAN pass sums the elements in Total.x, which gives a first, "rough" mean. The MOMENTS pass
// sums the deviations from that mean in Total.x, and their squares in Total.y. Unless CENTRED, the
// first pass is skipped and the rough mean is 0.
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

$ if SUBGROUPS
fn combine_subgroup(pass_number: u32, total: Total) -> Total {
    return subgroupAdd(total);
}
$ endif

struct Summary {
    rough_mean: f32,
    // The rounding error of `rough_mean`. It matters if the mean is far larger than the deviations.
    drift: f32,
    scale: f32,
}

fn result_of(x: f32, row: Summary) -> f32 {
    let deviation = x - row.rough_mean;
    return (keep_nan(deviation, fenced(deviation)) - row.drift) * row.scale;
}

fn process_row(part: RowPart) {
    let count = f32(params.length);
    var rough_mean = 0.0;
    if CENTRED {
        rough_mean = reduce_row(part, MEAN, 0.0).x / count;
    }
    let moments = reduce_row(part, MOMENTS, rough_mean) / count;
    let drift = select(0.0, moments.x, CENTRED);
    let variance = keep_nan(moments.y, max(moments.y - drift * drift, 0.0));
    write_row(part, Summary(rough_mean, drift, 1.0 / sqrt(variance + params.eps)));
}
