$ include "winograd.wgsl"

// Winograd's output transform: each 4 × 4 tile m of the products becomes the 2 × 2 outputs Aᵀ m A.
//
// gpuact/_kernels/winograd.py generates `products4(offset)`, and `epilogue` as in product.wgsl,
// with one row for each pixel.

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
    // `lines` is the number of output rows to compute. If UNROLLED, it is a constant, so a GPU's
    // compiler can unroll the loops below and issue all the loads at once. A software adapter
    // compiles much faster if they stay loops.
    let lines = select(min(params.output_height - work.y, 2u), 2u, UNROLLED);
    var top = mat2x4<f32>();
    var bottom = mat2x4<f32>();
    for (var down = 0u; down < lines + 2u; down++) {
        let row = transformed_row(work, down);
        if down < 3u {
            top += row;
        }
        if down > 0u {
            bottom += row * select(-1.0f, 1.0f, down == 1u);
        }
    }
    var outputs = mat4x4(top[0], top[1], bottom[0], bottom[1]);
    for (var n = 0u; n < 2u * lines; n++) {
        let y = work.y + n / 2u;
        let x = work.x + n % 2u;
        if (y < params.output_height) & (x < params.output_width) {
            let pixel = (work.image * params.output_height + y) * params.output_width + x;
            epilogue(0u, pixel, work.channel, 4u, outputs[0]);
        }
        outputs = moved_up(outputs);
    }
}
