// A scan along each row, such as a cumulative sum. PER_ROW invocations share a row. They scan
// PER_ROW elements at a time, and carry the total over to the next PER_ROW.
//
// gpuact/_kernels/rows.py generates `prologue` and `epilogue`, as in rows.wgsl, `identity()` and
// `reduce_pair(a, b)`.
$ if PER_ROW > 1

var<workgroup> totals: array<Element, INVOCATIONS>;

// A Hillis-Steele scan of `own` across the invocations of each row. The results are left in
// `totals`.
fn scan_invocations(own: Element, invocation: u32) {
    var total = own;
    for (var gap = 1u; gap <= PER_ROW; gap *= 2u) {
        workgroupBarrier();
        totals[invocation] = total;
        workgroupBarrier();
        if invocation % PER_ROW >= gap {
            total = reduce_pair(totals[invocation - gap], total);
        }
    }
}
$ endif

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let row = (params.first_workgroup + workgroup.x) * (INVOCATIONS / PER_ROW) + invocation / PER_ROW;
    let lane = invocation % PER_ROW;
    var carried = identity();
    for (var first = 0u; first < params.length; first += PER_ROW) {
        let i = row * params.length + first + lane;
        let is_inside = (row < params.rows) & (first + lane < params.length);
        var own = identity();
        if is_inside {
            own = prologue(i);
        }
        var whole = own;
$ if PER_ROW > 1
        scan_invocations(own, invocation);
        own = totals[invocation];
        whole = totals[invocation - lane + PER_ROW - 1u];
$ endif
        if is_inside {
            epilogue(i, reduce_pair(carried, own));
        }
        carried = reduce_pair(carried, whole);
    }
}
