// One pass of a merge sort of distinct int64 keys, which merges each row's sorted runs in pairs.
// A row is cut into spans, each of one long pair or of several short ones, and a span into shares.
// An invocation writes one share. A binary search finds how many of the keys before it come from
// each run (the "merge path"), so no barrier is needed.
//
// Generated: `key_at(i)`, at a row-major index.

// Writes from `first` up to `stop`, but no further than the end of the pair that begins at `start`.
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

    // A run that is used up still loads a key, which is never chosen.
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
