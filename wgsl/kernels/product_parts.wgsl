// The second kernel of a split-K product. It adds the partial sums in a fixed order, and runs the
// epilogue. With a single part, it serves to run a product's epilogue as a separate kernel. Each
// invocation handles four adjacent elements of a row.
//
// gpuact/_kernels/product.py generates `epilogue`, as in product.wgsl, and `parts4(offset)`, which
// reads the partial sums. All the parts of one matrix are stored consecutively, with their rows
// padded to whole vec4s.

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    if number >= params.vectors {
        return;
    }
    let in_matrix = params.layouts[MATRIX_AXIS];
    let in_row = params.layouts[ROW_AXIS];
    let matrix = over_axis(vec4(number), in_matrix).x;
    let vector = number - matrix * in_matrix.x;
    var total = vec4(0.0f);
    for (var part = 0u; part < params.parts; part++) {
        total += parts4(((matrix * params.parts + part) * in_matrix.x + vector) * 4u);
    }
    let row = over_axis(vec4(vector), in_row).x;
    let column = (vector - row * in_row.x) * 4u;
    epilogue(matrix, row, column, params.columns - column, total);
}
