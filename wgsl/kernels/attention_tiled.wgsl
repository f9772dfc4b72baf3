$ include "attention.wgsl"

// Attention for GPUs. A team of TEAM invocations, its "members", computes four rows, and processes
// 4 × TEAM keys per step. First each member scores the four rows against four of those keys, and
// writes the softmax weights to workgroup memory. Then each member uses all the step's weights to
// accumulate its own columns of the values, OWNED vec4s for each row.
//
// A vec4 of scores, weights or totals has one component for each of the four rows.

const TEAMS = TILE_ROWS / 4u;
const STEP = 4u * TEAM;

var<workgroup> weights: array<vec4<f32>, TEAMS * STEP>;
// One slot for each member. It holds the member's largest scores during a step, and the member's
// sums of weights at the end.
var<workgroup> of_members: array<vec4<f32>, TEAMS * TEAM>;

// The dot products of four rows with four keys. The result has one vector for each key.
fn dot_products(queries: vec4<u32>, start: u32, keys: vec4<u32>) -> mat4x4<f32> {
    var found = mat4x4<f32>();
    for (var d = 0u; d < HEAD_SIZE; d += 4u) {
        let q = transpose(mat4x4(query4(queries.x, d), query4(queries.y, d), query4(queries.z, d), query4(queries.w, d)));
        found = mat4x4(
            add_products(found[0], key4(start, keys.x, d), q),
            add_products(found[1], key4(start, keys.y, d), q),
            add_products(found[2], key4(start, keys.z, d), q),
            add_products(found[3], key4(start, keys.w, d), q),
        );
    }
    return found;
}

fn scores_of(products: vec4<f32>, rows: array<Row, 4>, key: u32) -> vec4<f32> {
    return vec4(
        score_of(products.x, rows[0], key),
        score_of(products.y, rows[1], key),
        score_of(products.z, rows[2], key),
        score_of(products.w, rows[3], key),
    );
}

// A maximum that ignores NaN scores. A NaN still reaches the result through its weight.
fn larger(largest: vec4<f32>, scores: vec4<f32>) -> vec4<f32> {
    let is_number = (bitcast<vec4<u32>>(scores) & vec4(~SIGN_BIT)) <= vec4(INFINITY_BITS);
    return select(largest, max(largest, scores), is_number);
}

fn exp4(x: vec4<f32>) -> vec4<f32> {
    return vec4(exp_value(x.x), exp_value(x.y), exp_value(x.z), exp_value(x.w));
}

// Multiplies each row's sums by its factor. `sums` has one vector for each row.
fn scaled(sums: mat4x4<f32>, factors: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(sums[0] * factors.x, sums[1] * factors.y, sums[2] * factors.z, sums[3] * factors.w);
}

fn add_weighted(sums: mat4x4<f32>, weight: vec4<f32>, value: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(
        fma(vec4(weight.x), value, sums[0]),
        fma(vec4(weight.y), value, sums[1]),
        fma(vec4(weight.z), value, sums[2]),
        fma(vec4(weight.w), value, sums[3]),
    );
}

// The first column of one of the member's OWNED vec4s, the one with index `vector`. If that lies
// past the end of the row, the member recomputes the row's last vec4 instead, and does not store
// it.
fn own_column(member: u32, vector: u32) -> u32 {
    return min((vector * TEAM + member) * 4u, VALUE_SIZE - 4u);
}

@compute @workgroup_size(TEAMS * TEAM)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = tile_of(workgroup.x);
    let team = invocation / TEAM;
    let member = invocation % TEAM;
    let top = 4u * team;
    let rows = array(row_of(tile, top), row_of(tile, top + 1u), row_of(tile, top + 2u), row_of(tile, top + 3u));
    let queries = vec4(rows[0].query, rows[1].query, rows[2].query, rows[3].query);
    let keys = key_start(tile.matrix);
    let values = value_start(tile.matrix);
    let initial = transpose(mat4x2(
        initial_totals(tile, top),
        initial_totals(tile, top + 1u),
        initial_totals(tile, top + 2u),
        initial_totals(tile, top + 3u),
    ));
    var largest = initial[0];
    // Each member sums the weights of its own keys, and the team adds those up at the end.
    var total = select(vec4(0.0), initial[1], member == 0u);
$ for n in range(OWNED)
    var sums{{ n }} = mat4x4<f32>();
$ endfor

    for (var first = tile.first; first < tile.end; first += STEP) {
        let own = first + member + XYZW * TEAM;
        let products = dot_products(queries, keys, min(own, vec4(tile.end - 1u)));
        let scores = mat4x4(
            scores_of(products[0], rows, own.x),
            scores_of(products[1], rows, own.y),
            scores_of(products[2], rows, own.z),
            scores_of(products[3], rows, own.w),
        );
        let before = largest;
        of_members[invocation] = larger(larger(larger(larger(largest, scores[0]), scores[1]), scores[2]), scores[3]);
        workgroupBarrier();
        for (var other = 0u; other < TEAM; other++) {
            largest = max(largest, of_members[team * TEAM + other]);
        }
        let own_weights = mat4x4(exp4(scores[0] - largest), exp4(scores[1] - largest), exp4(scores[2] - largest), exp4(scores[3] - largest));
        // The teams' weights are interleaved, so that their reads below fall in different banks.
        weights[member * TEAMS + team] = own_weights[0];
        weights[(member + TEAM) * TEAMS + team] = own_weights[1];
        weights[(member + 2u * TEAM) * TEAMS + team] = own_weights[2];
        weights[(member + 3u * TEAM) * TEAMS + team] = own_weights[3];
        workgroupBarrier();

        let kept = exp4(before - largest);
        total = total * kept + (own_weights[0] + own_weights[1]) + (own_weights[2] + own_weights[3]);
$ for n in range(OWNED)
        sums{{ n }} = scaled(sums{{ n }}, kept);
$ endfor
        // Take four keys at a time while at least four remain, so that their loads overlap.
        let end = min(first + STEP, tile.end);
        var key = first;
$ for count in (4, 1)
        for (; key + {{ count }}u <= end; key += {{ count }}u) {
$   for k in range(count)
            let weight{{ k }} = weights[(key + {{ k }}u - first) * TEAMS + team];
$     for n in range(OWNED)
            sums{{ n }} = add_weighted(sums{{ n }}, weight{{ k }}, value4(values, key + {{ k }}u, own_column(member, {{ n }}u)));
$     endfor
$   endfor
        }
$ endfor
    }

    of_members[invocation] = total;
    workgroupBarrier();
    total = vec4(0.0);
    for (var other = 0u; other < TEAM; other++) {
        total += of_members[team * TEAM + other];
    }

    // This is a loop, so that the epilogue is compiled once and not for each vector.
    var sums = array({% for n in range(OWNED) %}rows_of(sums{{ n }}), {% endfor %});
    var totals = array(vec2(largest.x, total.x), vec2(largest.y, total.y), vec2(largest.z, total.z), vec2(largest.w, total.w));
    for (var n = 0u; n < 4u * OWNED; n++) {
        finish(tile, top + n % 4u, (n / 4u * TEAM + member) * 4u, sums[n / 4u][n % 4u], totals[n % 4u]);
    }
}
