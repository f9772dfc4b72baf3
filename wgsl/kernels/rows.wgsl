// What the kernels that reduce rows share. PER_ROW invocations work on each row together or, if
// PER_ROW is 0, the invocations of one subgroup do. Each takes a run of WIDTH elements at a time.
//
// Generated: `prologue(i)`, which gives the run of the input from element i, and
// `epilogue(i, value)`, which takes a part of the output.
//
// A kernel defines `process_row`, which makes up to PASSES passes over a row, and `Total`, what a
// pass adds up. For each pass it has `empty_total`, `term_of` an element, and how to `combine` two
// totals, or to `combine_subgroup`.

// The runs that one invocation takes: one every `stride` elements from `first`, up to `end`.
struct RowPart {
    first: u32,
    stride: u32,
    end: u32,
    // The row's number. Where long rows are cut into spans, each span counts as a row.
    output: u32,
    // The invocation's rank among those that share the row.
    rank: u32,
}

// `row` counts within the workgroup, and `sharers` invocations take it.
fn row_part(workgroup: u32, row: u32, rank: u32, sharers: u32) -> RowPart {
    let output = (params.first_workgroup + workgroup) * ROWS + row;
    let row_start = output % params.rows * params.length;
    let skipped = output / params.rows * params.span;
    let end = row_start + min(skipped + params.span, params.length);
    // Invocations with no row get an empty part, as they must still reach the barriers.
    let own_end = select(0u, end, (row < ROWS) & (output < params.outputs));
    return RowPart(row_start + skipped + rank * WIDTH, sharers * WIDTH, own_end, output, rank);
}

// Whether this is the one invocation that writes its row's result.
fn leads_row(part: RowPart) -> bool {
    return (part.rank == 0u) & (part.end > 0u);
}

$ if WIDTH == 4
alias Run = Element4;

fn total_of(pass_number: u32, run: Run, known: f32) -> Total {
    let low = combine(pass_number, term_of(pass_number, run.x, known), term_of(pass_number, run.y, known));
    let high = combine(pass_number, term_of(pass_number, run.z, known), term_of(pass_number, run.w, known));
    return combine(pass_number, low, high);
}
$ else
alias Run = Element;

fn total_of(pass_number: u32, run: Run, known: f32) -> Total {
    return term_of(pass_number, run, known);
}
$ endif

// An invocation reads its first HELD runs once, and keeps them in registers. Unless the variant is
// sure that those are all, it STREAMS the rest: it reads them again in each pass.
// Their loops are unrolled here, as a compiler may put an array that a loop indexes in memory.
$ if HELD
var<private> held: array<Run, HELD>;

fn hold_run(part: RowPart, slot: u32) {
    let i = part.first + slot * part.stride;
    // With no branch between them, all the loads are in flight at once.
    if !PROLOGUE_STORES | (i < part.end) {
        held[slot] = prologue(min(i, part.end - WIDTH));
    }
}
$ endif

fn hold_runs(part: RowPart) {
$ for slot in range(HELD)
    hold_run(part, {{ slot }}u);
$ endfor
}

// One pass over a row. Each invocation gets the whole total. `known` is from the pass before.
fn reduce_row(part: RowPart, pass_number: u32, known: f32) -> Total {
    var total = empty_total(pass_number);
$ for slot in range(HELD)
    if part.first + {{ slot }}u * part.stride < part.end {
        total = combine(pass_number, total, total_of(pass_number, held[{{ slot }}], known));
    }
$ endfor
$ if STREAMS
    // Summing blocks of 64 runs first keeps the rounding error far below that of a serial sum.
    for (var block = part.first + HELD * part.stride; block < part.end; block += 64u * part.stride) {
        let end = min(block + 64u * part.stride, part.end);
        var subtotal = empty_total(pass_number);
        for (var i = block; i < end; i += part.stride) {
            subtotal = combine(pass_number, subtotal, total_of(pass_number, prologue(i), known));
        }
        total = combine(pass_number, total, subtotal);
    }
$ endif
    return across_row(part, pass_number, total);
}

$ include "rows_subgroups.wgsl" if SUBGROUPS else "rows_workgroup.wgsl"
