$ include "rows.wgsl"

$ include "rows_write.wgsl"

$ include "softmax_passes.wgsl"

// Softmax or, if LOG, its logarithm.

$ if MERGES
// A pass over a long row, from what softmax_spans.wgsl found. Generated: `span_totals(i)`.
fn whole_row(part: RowPart, pass_number: u32, largest: f32) -> Total {
    var total = empty_total(pass_number);
    let step = part.stride / WIDTH * params.rows;
    for (var span = part.rank * params.rows + part.output % params.rows; span < params.outputs; span += step) {
        var term = term_of(pass_number, span_totals(3u * span), largest);
        if pass_number == POWERS {
            // The span's sums are relative to its own maximum, whose power is in `term`.
            let powers = Total(span_totals(3u * span + 1u), span_totals(3u * span + 2u));
            term = select(Total(0.0, term.y * (powers.x + powers.y)), powers, term.x > 0.0);
        }
        total = combine(pass_number, total, term);
    }
    return across_row(part, pass_number, total);
}
$ else
fn whole_row(part: RowPart, pass_number: u32, largest: f32) -> Total {
    return reduce_row(part, pass_number, largest);
}
$ endif

struct Summary {
    largest: f32,
    // If LOG, the logarithm of the sum of the powers; else its reciprocal.
    of_sum: f32,
}

fn result_of(x: f32, row: Summary) -> f32 {
    let shifted = fenced(x - row.largest);
$ if LOG
    return shifted - row.of_sum;
$ else
    return exp_value(shifted) * row.of_sum;
$ endif
}

fn process_row(part: RowPart) {
    let largest = whole_row(part, MAXIMUM, 0.0).x;
    let powers = whole_row(part, POWERS, largest);
    // Only a row of nothing but -inf sums to zero, and it has no softmax.
    let sum = select(powers.x + powers.y, not_a_number(), is_zero(powers.x + powers.y));
$ if LOG
    let log_sum = select(log_value(sum), log_one_plus(powers.y), is_finite(sum) & (sum < 2.0));
    write_row(part, Summary(largest, log_sum));
$ else
    write_row(part, Summary(largest, 1.0 / sum));
$ endif
}
