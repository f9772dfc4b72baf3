$ include "winograd.wgsl"

// Winograd's input transform: each 4 × 4 tile d becomes Bᵀ d B. It needs only additions and
// subtractions.
//
// gpuact/_kernels/winograd.py generates `image4(offset)`, and `store4(offset, values)`, which
// writes to the 16 matrices.

// Four channels of one input pixel, or zeros in the padding. A negative coordinate wraps around to
// a large u32, so one comparison checks both bounds.
fn pixel(work: Work, down: u32, across: u32) -> vec4<f32> {
    let y = work.y + down - params.before_y;
    let x = work.x + across - params.before_x;
    let offset = (work.image * params.size_y + y) * params.image_y + x * params.image_x + work.channel;
    return select(vec4(0.0), image4(offset), (y < params.size_y) & (x < params.size_x));
}

fn transformed_row(work: Work, down: u32) -> mat4x4<f32> {
    let d = mat4x4(pixel(work, down, 0u), pixel(work, down, 1u), pixel(work, down, 2u), pixel(work, down, 3u));
    return mat4x4(d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]);
}

fn store_row(work: Work, down: u32, row: mat4x4<f32>) {
    let first = work.offset + 4u * down * params.matrix_size;
    store4(first, row[0]);
    store4(first + params.matrix_size, row[1]);
    store4(first + 2u * params.matrix_size, row[2]);
    store4(first + 3u * params.matrix_size, row[3]);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let work = work_of(workgroup.x, invocation);
    if !work.exists {
        return;
    }
    let second = transformed_row(work, 1u);
    let third = transformed_row(work, 2u);
    store_row(work, 0u, transformed_row(work, 0u) - third);
    store_row(work, 1u, second + third);
    store_row(work, 2u, third - second);
    store_row(work, 3u, second - transformed_row(work, 3u));
}
