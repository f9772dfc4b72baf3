// One pass of a reduction by key. The values are (rows, count, width), and each row's keys are sorted.
// A row is cut into pieces at each new key and at each multiple of `span`; a piece's first element
// holds its total. This pass does the same for `merged`, which is a multiple of `span` or the row.
//
// Generated: `value_at(i)` and `key_at(i)`, by flat index; and `combine(a, b)`.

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
