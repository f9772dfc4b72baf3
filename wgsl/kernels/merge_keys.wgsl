// One pass of a merge sort of distinct int64 keys. It merges each row's sorted runs in pairs.
//
// A row is divided into spans, each holding one long pair of runs or several short pairs. A span is
// divided into shares, and each invocation writes one share of the output. The invocation finds its
// starting point in each run by binary search (the "merge path" method), so no barrier is needed.
//
// gpuact/_kernels/sort.py generates `key_at(i)`, at a row-major index.

// Merges the pair of runs that begins at `start`. It writes only the outputs from `first` up to
// `stop` or the end of the pair, whichever comes first.
fn merge_pair(start: u32, row_end: u32, first: u32, stop: u32) {
    let middle = min(start + params.run, row_end);
    let end = min(middle + params.run, row_end);
    let skipped = first - start;
    var low = skipped - min(skipped, end - middle);
    var high = min(skipped, middle - start);
    while low < high {
        let taken = (low + high) / 2u;
        let takes_more = is_less_int(key_at(start + taken), key_at(middle + skipped - taken - 1u));
        low = select(low, taken + 1u, takes_more);
        high = select(taken, high, takes_more);
    }

    // The key loaded for an exhausted run is a dummy, which is never selected.
    var left = start + low;
    var right = middle + skipped - low;
    var left_key = key_at(min(left, end - 1u));
    var right_key = key_at(min(right, end - 1u));
    for (var i = first; i < min(stop, end); i++) {
        let from_left = (right == end) | ((left < middle) & is_less_int(left_key, right_key));
        {{ result }}_write(i, select(right_key, left_key, from_left));
        left += u32(from_left);
        right += u32(!from_left);
        let next = key_at(min(select(right, left, from_left), end - 1u));
        left_key = select(left_key, next, from_left);
        right_key = select(next, right_key, from_left);
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    let span = number / params.shares % params.spans;
    let row = number / params.shares / params.spans;
    let row_end = (row + 1u) * params.length;
    let span_start = row * params.length + span * params.span;
    let first = span_start + number % params.shares * params.share;
    let stop = min(min(first + params.share, span_start + params.span), row_end);
    if (row >= params.rows) | (first >= stop) {
        return;
    }
    for (var start = span_start; start < stop; start += 2u * params.run) {
        merge_pair(start, row_end, max(first, start), stop);
    }
}
