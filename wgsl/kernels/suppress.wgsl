// Greedy non-maximum suppression. Each list holds the candidate boxes of one image and class,
// sorted by score, and is divided into blocks of BLOCK candidates. A workgroup handles one block of
// one list, with an invocation for each candidate.
//
// There is one launch for each block. Launch n (`params.block`) covers block n and all later
// blocks. Every workgroup first drops its candidates that overlap a survivor of block n - 1. The
// workgroup of block n then "settles" its block: it runs the greedy selection among its remaining
// candidates.
//
// The result has an entry for each candidate. Until the block is settled, the entry says whether
// the candidate is still alive. Afterwards it holds the "rank": the number of survivors up to and
// including that candidate.
//
// gpuact/_kernels/suppress.py generates `coordinate_at(i)`, which reads the boxes, and
// `order_at(i)`, which reads the sorted lists, each of which is `params.depth` box indices. Both
// take a flat index. It also generates `count_at(list)`, the number of candidates in a list.

// A box is stored as its low corner (xy) and its high corner (zw).
var<workgroup> survivors: array<vec4<f32>, BLOCK>;
var<workgroup> candidates: array<vec4<f32>, BLOCK>;
// For each candidate, a bit mask of the earlier candidates in the block that overlap it. A
// candidate that is already dropped has its own bit set.
var<workgroup> rivals: array<vec4<u32>, BLOCK>;

fn box_at(list: u32, place: u32) -> vec4<f32> {
    let i = (list / params.classes * params.boxes + order_at(list * params.depth + place).x) * 4u;
    return vec4(coordinate_at(i), coordinate_at(i + 1u), coordinate_at(i + 2u), coordinate_at(i + 3u));
}

fn rank_before(list: u32, place: u32) -> u32 {
    return select({{ result }}_read(list * params.depth + max(place, 1u) - 1u).x, 0u, place == 0u);
}

fn area(sides: vec2<f32>) -> f32 {
    return fenced(sides.x * sides.y);
}

// Whether the intersection over union exceeds the threshold. Every step rounds as it would on a
// CPU, because the ratio often equals the threshold exactly.
fn overlaps(a: vec4<f32>, b: vec4<f32>) -> bool {
    let sides = min(a.zw, b.zw) - max(a.xy, b.xy);
    if any(sides <= vec2(0.0)) {
        return false;
    }
    let both = area(sides);
    let either = fenced(area(a.zw - a.xy) + area(b.zw - b.xy)) - both;
    return is_finite(either) & (both > 0.0) & (rounded_quotient(both, either) > params.overlap);
}

fn bit(number: u32) -> vec4<u32> {
    return select(vec4(0u), vec4(1u << (number % 32u)), XYZW == vec4(number / 32u));
}

@compute @workgroup_size(BLOCK)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = params.first_workgroup + workgroup.x;
    let list = number % params.lists;
    let settles = number < params.lists;
    let start = params.block * BLOCK;
    let place = start + number / params.lists * BLOCK + invocation;
    let offset = list * params.depth + place;
    let taken = rank_before(list, start);
    let has_room = taken < params.limit;

    // Copy the survivors of the previous block into `survivors`, with no gaps.
    let last_start = max(start, BLOCK) - BLOCK;
    let taken_earlier = rank_before(list, last_start);
    if has_room & (taken > taken_earlier) {
        let rank = rank_before(list, last_start + invocation);
        if rank_before(list, last_start + invocation + 1u) > rank {
            survivors[rank - taken_earlier] = box_at(list, last_start + invocation);
        }
    }
    var is_alive = has_room & (place < min(count_at(list).x, params.depth));
    var own = vec4(0.0);
    if is_alive {
        is_alive = (start == 0u) | ({{ result }}_read(offset).x != 0u);
        own = box_at(list, place);
    }
    candidates[invocation] = own;
    workgroupBarrier();

    for (var other = 0u; is_alive & (other < taken - taken_earlier); other++) {
        is_alive = !overlaps(own, survivors[other]);
    }
    var found = select(bit(invocation), vec4(0u), is_alive);
    for (var other = 0u; settles & is_alive & (other < invocation); other++) {
        found |= select(vec4(0u), bit(other), overlaps(own, candidates[other]));
    }
    rivals[invocation] = found;
    workgroupBarrier();

    // Each invocation repeats the greedy selection up to its own candidate, which saves a barrier.
    var kept = vec4(0u);
    var rank = taken;
    for (var other = 0u; settles & (other <= invocation) & (rank < params.limit); other++) {
        let with_other = kept | bit(other);
        let stays = all((rivals[other] & with_other) == vec4(0u));
        kept = select(kept, with_other, stays);
        rank += u32(stays);
    }
    if place < params.depth {
        {{ result }}_write(offset, Int(select(u32(is_alive), rank, settles), 0u));
    }
}
