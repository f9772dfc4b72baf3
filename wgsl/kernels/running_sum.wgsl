// The running sum along each row. One invocation takes a whole row.
//
// Generated: `prologue` and `epilogue`, as in rows.wgsl, and `reduce_pair(a, b)`, which adds.

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let row = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    let end = select(0u, (row + 1u) * params.length, row < params.rows);
    var sum = Element();
    for (var i = row * params.length; i < end; i++) {
        sum = reduce_pair(sum, prologue(i));
        epilogue(i, sum);
    }
}
