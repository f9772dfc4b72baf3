// What the kernels that reduce rows share. PER_ROW invocations work on each row together.
//
// Generated: `prologue(i)`, which gives element i of the input, and `epilogue(i, value)`, which
// takes element i of the output. Both use the type `Element`.
//
// A kernel makes PASSES passes over a row. It defines `Total`, what a pass adds up, and for each
// pass `empty_total`, `term_of` an element, and how to `combine` two totals.

// The elements that one invocation takes: every PER_ROW-th from `first`, up to `end`.
struct RowPart {
    first: u32,
    end: u32,
    invocation: u32,
    // The row's number. Where long rows are cut into spans, each span counts as a row.
    output: u32,
}

fn row_part(workgroup: u32, invocation: u32) -> RowPart {
    let output = (params.first_workgroup + workgroup) * (INVOCATIONS / PER_ROW) + invocation / PER_ROW;
    let row_start = output % params.rows * params.length;
    let skipped = output / params.rows * params.span;
    let end = row_start + min(skipped + params.span, params.length);
    // Invocations past the last row get an empty part, as they must still reach the barriers.
    let own_end = select(0u, end, output < params.outputs);
    return RowPart(row_start + skipped + invocation % PER_ROW, own_end, invocation, output);
}

// One pass over a row. Each invocation gets the whole total. `known` is from the pass before.
fn reduce_row(part: RowPart, pass_number: u32, known: f32) -> Total {
    var total = empty_total(pass_number);
    // Summing blocks of 64 terms first keeps the rounding error far below that of a serial sum.
    for (var block = part.first; block < part.end; block += 64u * PER_ROW) {
        let end = min(block + 64u * PER_ROW, part.end);
        var subtotal = empty_total(pass_number);
        for (var i = block; i < end; i += PER_ROW) {
            subtotal = combine(pass_number, subtotal, term_of(pass_number, prologue(i), known));
        }
        total = combine(pass_number, total, subtotal);
    }
$ if PER_ROW > 1
    total = across_invocations(total, pass_number, part.invocation);
$ endif
    return total;
}
$ if PER_ROW > 1

// Each pass has its own stretch, so that no barrier is needed between two passes.
var<workgroup> totals: array<Total, PASSES * INVOCATIONS>;

// A tree reduction among the invocations of one row.
fn across_invocations(own_total: Total, pass_number: u32, invocation: u32) -> Total {
    let own = pass_number * INVOCATIONS + invocation;
    totals[own] = own_total;
    workgroupBarrier();
    for (var gap = PER_ROW / 2u; gap > 0u; gap /= 2u) {
        if own % PER_ROW < gap {
            totals[own] = combine(pass_number, totals[own], totals[own + gap]);
        }
        workgroupBarrier();
    }
    return totals[own - own % PER_ROW];
}
$ endif
