$ include "winograd.wgsl"

// Transforms each tile of the products m into its outputs, Aᵀ m A.
//
// Generated: `products4(offset)`, and `epilogue` as in product.wgsl, whose rows are pixels.

fn transformed_row(work: Work, down: u32) -> mat2x4<f32> {
    let first = work.offset + 4u * down * params.matrix_size;
    let second = products4(first + params.matrix_size);
    let third = products4(first + 2u * params.matrix_size);
    return mat2x4(products4(first) + second + third, second - third - products4(first + 3u * params.matrix_size));
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let work = work_of(workgroup.x, invocation);
    if !work.exists {
        return;
    }
    let second = transformed_row(work, 1u);
    let third = transformed_row(work, 2u);
    let top = transformed_row(work, 0u) + second + third;
    let bottom = second - third - transformed_row(work, 3u);
    // This is a loop, so that the epilogue is compiled once.
    var outputs = mat4x4(top[0], top[1], bottom[0], bottom[1]);
    for (var n = 0u; n < 4u; n++) {
        let y = work.y + n / 2u;
        let x = work.x + n % 2u;
        if (y < params.output_height) & (x < params.output_width) {
            let pixel = (work.image * params.output_height + y) * params.output_width + x;
            epilogue(0u, pixel, work.channel, 4u, outputs[0]);
        }
        outputs = moved_up(outputs);
    }
}
