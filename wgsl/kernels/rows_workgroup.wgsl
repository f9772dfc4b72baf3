// The entry point and the cross-invocation reduction of rows.wgsl, using workgroup memory. This
// version needs no optional WebGPU feature.

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let part = row_part(workgroup.x, invocation / PER_ROW, invocation % PER_ROW, PER_ROW);
    hold_runs(part);
    process_row(part);
}

$ if PER_ROW == 1
fn across_row(part: RowPart, pass_number: u32, own_total: Total) -> Total {
    return own_total;
}
$ else
// The reduction has two levels. GATHERERS invocations each combine a share of the row's totals, and
// then every invocation combines the gatherers' results. This takes two barriers, where a binary
// tree would take up to nine. Each array is read only between the barrier that follows its write
// and the next barrier, so the next pass can overwrite it without waiting.
const GATHERERS = select(4u, 16u, PER_ROW > 64u);
var<workgroup> totals: array<Total, INVOCATIONS>;
var<workgroup> gathered: array<Total, ROWS * GATHERERS>;

fn across_row(part: RowPart, pass_number: u32, own_total: Total) -> Total {
    let row = part.output % ROWS;
    let own = row * PER_ROW + part.rank;
    totals[own] = own_total;
    workgroupBarrier();
    if part.rank < GATHERERS {
        var subtotal = own_total;
        for (var gap = GATHERERS; gap < PER_ROW; gap += GATHERERS) {
            subtotal = combine(pass_number, subtotal, totals[own + gap]);
        }
        gathered[row * GATHERERS + part.rank] = subtotal;
    }
    workgroupBarrier();
    var total = gathered[row * GATHERERS];
    for (var other = 1u; other < GATHERERS; other++) {
        total = combine(pass_number, total, gathered[row * GATHERERS + other]);
    }
    return total;
}
$ endif
