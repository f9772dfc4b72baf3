// Combines the attention results that were computed over separate parts of the keys. Each
// invocation computes four columns of one row. A partial row holds the weighted sums of the values,
// followed by a vec4 that starts with the largest score and the sum of the weights.
//
// gpuact/_kernels/attention.py generates `partial4(offset)`, and
// `epilogue(matrix, row, column, count, values)`.

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let index = ((params.first_workgroup + workgroup.x) * INVOCATIONS + invocation) * 4u;
    let column = index % params.columns;
    let row = index / params.columns % params.rows;
    let matrix = index / params.columns / params.rows;
    if matrix >= params.matrices {
        return;
    }
    let width = params.columns + 4u;
    var largest = -3.4028234e38f;
    var total = 0.0;
    var sums = vec4(0.0f);
    for (var part = 0u; part < params.parts; part++) {
        let start = ((matrix * params.parts + part) * params.rows + row) * width;
        let totals = partial4(start + params.columns);
        let before = largest;
        largest = max(largest, totals.x);
        let kept = exp_value(before - largest);
        let weight = exp_value(totals.x - largest);
        total = fma(totals.y, weight, total * kept);
        sums = fma(partial4(start + column), vec4(weight), sums * kept);
    }
    epilogue(matrix, row, column, 4u, select(sums / total, vec4(0.0), is_zero(total)));
}
