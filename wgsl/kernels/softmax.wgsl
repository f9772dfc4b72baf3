$ include "rows.wgsl"

$ include "rows_write.wgsl"

$ include "softmax_passes.wgsl"

// The softmax of each row or, if LOG, the log-softmax.

$ if MERGES
// One pass over a long row that softmax_spans.wgsl has already summarised, span by span. It
// combines those summaries, which the generated `span_totals(i)` reads.
fn whole_row(part: RowPart, pass_number: u32, largest: f32) -> Total {
    var total = empty_total(pass_number);
    let step = part.stride / WIDTH * params.rows;
    for (var span = part.rank * params.rows + part.output % params.rows; span < params.outputs; span += step) {
        var term = term_of(pass_number, span_totals(3u * span), largest);
        if pass_number == POWERS {
            // The span's sums are relative to the span's own maximum. If that is also the row's
            // maximum (term.x is 1), keep them. Otherwise rescale them by term.y, which is
            // exp(span's maximum - row's maximum).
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
    // With S as the sum of exp(x - largest): ln S if LOG, and otherwise 1 / S.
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
    // The sum is zero only if the whole row is -inf. Its softmax is undefined, so return NaN.
    let sum = select(powers.x + powers.y, not_a_number(), is_zero(powers.x + powers.y));
$ if LOG
    // A sum below 2 is 1 + powers.y. Taking the log of that form keeps a tiny powers.y accurate.
    let log_sum = select(log_value(sum), log_one_plus(powers.y), is_finite(sum) & (sum < 2.0));
    write_row(part, Summary(largest, log_sum));
$ else
    write_row(part, Summary(largest, 1.0 / sum));
$ endif
}
