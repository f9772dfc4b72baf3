// One pass of a merge sort of indices, for top-k. It merges FAN_IN sorted runs into one, and keeps
// the first `params.kept` entries. Each invocation handles one index. The index's position in the
// merged run is the number of elements that sort before its element. A binary search of each other
// run counts those, so no barrier is needed.
//
// gpuact/_kernels/sort.py generates `element(row, index)`; `index_at(row, run, place)`, which reads
// the previous pass's runs; and `is_below(a, b)`.

// How many indices a run holds. Each run keeps only its best `params.held`, the row's last run may
// be shorter, and a run past the end of the row holds none.
fn held_by(run: u32) -> u32 {
    return select(0u, min(params.held, params.length - run * params.run), run < params.runs);
}

// Ties go to the earlier run, which keeps the sort stable.
fn goes_before(other: Element, own: Element, other_is_earlier: bool) -> bool {
    let is_better = select(is_below(other, own), is_below(own, other), LARGEST);
    let is_worse = select(is_below(own, other), is_below(other, own), LARGEST);
    return is_better | (other_is_earlier & !is_worse);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    let own_place = number % params.held;
    let run = number / params.held % params.runs;
    let row = number / params.held / params.runs;
    if (row >= params.rows) | (own_place >= held_by(run)) {
        return;
    }
    let index = index_at(row, run, own_place);
    let own = element(row, index);
    let merged = run / FAN_IN;
    var place = own_place;
    for (var other = merged * FAN_IN; (other < (merged + 1u) * FAN_IN) & (place < params.kept); other++) {
        var low = 0u;
        var high = select(held_by(other), 0u, other == run);
        while low < high {
            let middle = (low + high) / 2u;
            let is_before = goes_before(element(row, index_at(row, other, middle)), own, other < run);
            low = select(low, middle + 1u, is_before);
            high = select(middle, high, is_before);
        }
        place += low;
    }
    if place < params.kept {
        {{ result }}_write((row * params.merged_runs + merged) * params.kept + place, Int(index, 0u));
    }
}
