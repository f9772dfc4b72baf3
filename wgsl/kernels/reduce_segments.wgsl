// One pass of a reduction by key, which combines the values that have equal keys. The values have
// the shape (rows, count, width), and each row's keys are sorted. There is one invocation per
// value.
//
// Think of a row as cut into pieces at each change of key and at each multiple of `span`. On entry,
// the first element of each piece holds the piece's total. This pass makes the same true for pieces
// cut at multiples of `merged`, which is either a multiple of `span` or the row's length.
//
// gpuact/_kernels/segments.py generates `value_at(i)` and `key_at(i)`, by flat index; and
// `combine(a, b)`.

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let i = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    let entry = i / params.width;
    let place = entry % params.count;
    let key = key_at(entry).x;
    let starts_piece = (place % params.merged == 0u) | (key_at(max(entry, 1u) - 1u).x != key);
    if (i >= params.size) | !starts_piece {
        return;
    }
    let end = min(place - place % params.merged + params.merged, params.count);
    var total = value_at(i);
    for (var next = place - place % params.span + params.span; next < end; next += params.span) {
        if key_at(entry + next - place).x != key {
            break;
        }
        total = combine(total, value_at(i + (next - place) * params.width));
    }
    {{ result }}_write(i, total);
}
