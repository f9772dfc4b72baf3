// One pass of a merge sort of distinct int64 keys, which merges each row's sorted runs in pairs.
// An invocation writes up to `params.share` consecutive keys of a merged run. A binary search finds
// how many of the keys before those come from each side (the "merge path"), so it needs no barrier.
//
// Generated: `key_at(i)`, at a row-major index.

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    let pair = number / params.shares % params.pairs;
    let row = number / params.shares / params.pairs;
    let row_end = (row + 1u) * params.length;

    // The left run is from `start` to `middle`, and the right one from there to `end`.
    let start = row * params.length + pair * 2u * params.run;
    let middle = min(start + params.run, row_end);
    let end = min(middle + params.run, row_end);
    let skipped = number % params.shares * params.share;
    let first = start + skipped;
    if (row >= params.rows) | (first >= end) {
        return;
    }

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
    for (var i = first; i < min(first + params.share, end); i++) {
        let from_left = (right == end) | ((left < middle) & is_less_int(left_key, right_key));
        {{ result }}_write(i, select(right_key, left_key, from_left));
        left += u32(from_left);
        right += u32(!from_left);
        let next = key_at(min(select(right, left, from_left), end - 1u));
        left_key = select(left_key, next, from_left);
        right_key = select(next, right_key, from_left);
    }
}
