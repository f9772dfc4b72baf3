$ include "attention.wgsl"

// Attention with no barrier, which suits software adapters. Each invocation computes one row,
// looping over the keys. A software adapter runs invocations as the lanes of a CPU vector. They all
// read the same key at the same time, so each of its elements takes one scalar load instead of a
// gather.
//
// The loops over a head's elements are unrolled, because Mesa puts an array in memory if a loop
// indexes it.

@compute @workgroup_size(TILE_ROWS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) down: u32) {
    let tile = tile_of(workgroup.x);
    let row = row_of(tile, down);
    let keys = key_start(tile.matrix);
    let values = value_start(tile.matrix);
    var totals = initial_totals(tile, down);
$ for d in range(0, HEAD_SIZE, 4)
    let query_{{ d }} = query4(row.query, {{ d }}u);
$ endfor
$ for d in range(0, VALUE_SIZE, 4)
    var sums_{{ d }} = vec4(0.0f);
$ endfor
    for (var key = tile.first; key < tile.end; key++) {
        var products = vec4(0.0f);
$ for d in range(0, HEAD_SIZE, 4)
        products = fma(query_{{ d }}, key4(keys, key, {{ d }}u), products);
$ endfor
        let score = score_of(products.x + products.y + products.z + products.w, row, key);
        // Keep a NaN score out of the maximum. It still reaches the result through `weight`.
        let largest = select(max(totals.x, score), totals.x, is_nan(score));
        let kept = exp_value(totals.x - largest);
        let weight = exp_value(score - largest);
        totals = vec2(largest, fma(totals.y, kept, weight));
$ for d in range(0, VALUE_SIZE, 4)
        sums_{{ d }} = fma(vec4(weight), value4(values, key, {{ d }}u), sums_{{ d }} * kept);
$ endfor
    }
    // This is a loop, so that the epilogue is compiled once and not for each vector.
    var sums = array({% for d in range(0, VALUE_SIZE, 4) %}sums_{{ d }}, {% endfor %});
    for (var column = 0u; column < VALUE_SIZE; column += 4u) {
        finish(tile, down, column, sums[column / 4u], totals);
    }
}
