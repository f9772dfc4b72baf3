$ include "channels.wgsl"

// Pools each bin of each region. An item is one part of a region, which takes every `parts`-th
// sample of a bin. Pairs are (x, y).
//
// Generated, by flat index: `start_at(i)` and `size_at(i)` of the regions, and `image_at(region)`.
// The including file gives `bin_of(start, extent, index)`, with its `counts` of samples and its
// `divisor`, and `sample(planes, bin, which)`.

fn image_size() -> vec2<f32> {
    return vec2(f32(axis_size(1u)), f32(axis_size(0u)));
}

fn bin_counts() -> vec2<f32> {
    return vec2(f32(params.columns), f32(params.rows));
}

fn pixel_offset(x: u32, y: u32) -> u32 {
    return y * axis_stride(0u) + x * axis_stride(1u);
}

fn combine(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    if MAXIMUM {
        return maximum_of_four(a, b);
    }
    return a + b;
}

// On the edge of a pixel the last bit of a bin's size decides, so it is rounded as on a CPU.
fn bin_size(size: f32, bins: f32) -> f32 {
    return select(times_sign_of(size, rounded_quotient(abs(size), bins)), 0.0, abs(size) < 0x1p-64f);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let task = task_of(workgroup.x, invocation);
    if task.item >= params.items {
        return;
    }
    let region = task.item % params.regions;
    let start = vec2(start_at(2u * region), start_at(2u * region + 1u));
    let size = vec2(size_at(2u * region), size_at(2u * region + 1u));
    let is_defined = is_finite(start.x) & is_finite(start.y) & is_finite(size.x) & is_finite(size.y);
    let extent = vec2(bin_size(size.x, bin_counts().x), bin_size(size.y, bin_counts().y));
    let bin = bin_of(start, extent, vec2(f32(task.point % params.columns), f32(task.point / params.columns)));
    let counts = min(bin.counts, vec2(params.most_x, params.most_y));
    let total = select(0u, counts.x * counts.y, is_defined);
    let planes = planes_of(task, image_at(region).x);
    // An empty bin gives 0.
    var results = vec4(select(0.0, -infinity(), MAXIMUM & (total > 0u)));
    for (var n = task.item / params.regions; n < total; n += params.parts) {
        results = combine(results, sample(planes, bin, vec2(n % counts.x, n / counts.x)));
    }
    finish(task, select(vec4(not_a_number()), results / bin.divisor, is_defined));
}
