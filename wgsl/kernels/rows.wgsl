// Code shared by the kernels that reduce rows. PER_ROW invocations work together on each row. If
// PER_ROW is 0, one subgroup works on each row instead. An invocation reads WIDTH adjacent elements
// at a time, which is called a "run".
//
// gpuact/_kernels/rows.py generates two functions. `prologue(i)` returns the run of the input that
// starts at element i, after any fused ops. `epilogue(i, value)` applies the fused ops to the
// output at index i, and stores it.
//
// The file that includes this one defines:
// - `process_row`, which makes up to PASSES passes over a row by calling `reduce_row`.
// - `Total`, the type that a pass accumulates, and `empty_total`, its initial value.
// - `term_of`, which turns one element into a Total.
// - `combine`, which merges two Totals, and `combine_subgroup`, which merges those of a subgroup.

// One invocation's part of a row: the runs at `first`, `first + stride` and so on, up to `end`.
struct RowPart {
    first: u32,
    stride: u32,
    end: u32,
    // The row's index. If long rows are cut into spans, each span counts as a row.
    output: u32,
    // The invocation's index among those that share the row.
    rank: u32,
}

// `row` is the row's index within the workgroup, and `sharers` is how many invocations share it.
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

// An invocation reads its first HELD runs once, and keeps them in registers. If STREAMS, the row
// may have more runs than that, and each pass reads the remaining ones from memory again. The loops
// over `held` are unrolled, because a compiler may put an array in memory if a loop indexes it.
$ if HELD
var<private> held: array<Run, HELD>;

fn hold_run(part: RowPart, slot: u32) {
    let i = part.first + slot * part.stride;
    // Unless the prologue has side effects, clamp the index instead of branching, so that all the
    // loads can be in flight at once.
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

// Makes one pass over a row, and returns the row's total to every invocation that shares it.
// `known` is a result of the previous pass, such as the row's maximum, and is passed to `term_of`.
// `across_row`, from the file included below, combines the totals of those invocations.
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
