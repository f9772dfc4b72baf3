$ include "channels.wgsl"

// The entry point shared by RoiAlign and RoIPool, which divide each region of an image into bins
// and pool each bin. To keep the loops short, a bin's samples may be split into `params.parts`
// parts, each taking every `parts`-th sample. In the terms of channels.wgsl, an item is one part of
// one region and a point is a bin. A vec2 is (x, y).
//
// gpuact/_kernels/sampling.py generates `start_at(i)` and `size_at(i)`, which read the regions by
// flat index, and `image_at(region)`, the index of a region's image.
//
// The including file defines `bin_of(start, extent, index)` and `sample(planes, bin, which)`.
// `bin_of` returns a `Bin` with the `counts` of samples along each axis and the `divisor` of the
// result.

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

// size / bins, correctly rounded as on a CPU. If a bin's edge falls on a pixel boundary, the last
// bit of this quotient decides which pixels the bin gets.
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
