// The entry point and the cross-invocation reduction of rows.wgsl, using subgroup operations. The
// code assumes nothing about a subgroup: it may have any size, may be only partly filled, and may
// contain any of the workgroup's invocations.

$ if PER_ROW == 0
// Each subgroup takes whole rows, so there is no barrier.
@compute @workgroup_size(INVOCATIONS)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    let rank = subgroupExclusiveAdd(1u);
    let sharers = subgroupAdd(1u);
    for (var row = 0u; row < ROWS; row += subgroups) {
        let part = row_part(workgroup.x, row + subgroup, rank, sharers);
        hold_runs(part);
        process_row(part);
    }
}

fn across_row(part: RowPart, pass_number: u32, own_total: Total) -> Total {
    return combine_subgroup(pass_number, own_total);
}
$ else
var<private> own_subgroup: u32;
var<private> subgroup_count: u32;

// The whole workgroup takes one row.
@compute @workgroup_size(INVOCATIONS)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(local_invocation_index) invocation: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
) {
    own_subgroup = subgroup;
    subgroup_count = subgroups;
    let part = row_part(workgroup.x, 0u, invocation, INVOCATIONS);
    hold_runs(part);
    process_row(part);
}

// Each pass uses its own section of this array, so that no barrier is needed between passes.
var<workgroup> totals: array<Total, PASSES * INVOCATIONS>;

fn across_row(part: RowPart, pass_number: u32, own_total: Total) -> Total {
    let first = pass_number * INVOCATIONS;
    let subtotal = combine_subgroup(pass_number, own_total);
    if part.rank == subgroupBroadcastFirst(part.rank) {
        totals[first + own_subgroup] = subtotal;
    }
    workgroupBarrier();
    var total = totals[first];
    for (var other = 1u; other < subgroup_count; other++) {
        total = combine(pass_number, total, totals[first + other]);
    }
    return total;
}
$ endif
