$ include "product.wgsl"

// One row times a packed weight, which is most of what a language model does for each new token.
// An invocation sums four columns over one of SPLIT_K shares of the depth, STEP terms at a time.
// With no split there is no barrier, and all of a workgroup's invocations read the same `a`.

const VECTORS = TILE_COLUMNS / 4u;

$ if BITS
// Adds the codes in the low 16 bits of four words, times the elements of `a` that go with them.
// A code is masked where it lies, which saves a shift; the factor takes the power of two instead.
fn add_half_words(sums: vec4<f32>, words: vec4<u32>, a: vec4<f32>) -> vec4<f32> {
    if BITS == 8u {
        return fma(vec4(a.y * 0x1p-8f), masked(words, 0xff00u), fma(vec4(a.x), masked(words, 0xffu), sums));
    }
    let codes = mat4x4(masked(words, 0xfu), masked(words, 0xf0u), masked(words, 0xf00u), masked(words, 0xf000u));
    return add_products(sums, a * vec4(1.0, 0x1p-4f, 0x1p-8f, 0x1p-12f), codes);
}

// The sums over STEP terms of one block. Its zero point and its scale are applied once, at the end.
fn step_sums(row: u32, column: u32, k: u32) -> vec4<f32> {
    let first = in_panels(column, params.depth / PER_WORD, k / PER_WORD);
    var sums = vec4(0.0f);
    var a_total = vec4(0.0f);
$   for word in range(STEP * BITS // 32)
    {
        let words = codes4(first + {{ word }}u * PANEL);
        let low = a_within(row, k + {{ word }}u * PER_WORD);
$     if BITS == 4
        let high = a_within(row, k + {{ word }}u * PER_WORD + 4u);
        a_total += low + high;
$     else
        let high = low.zwzw;
        a_total += low;
$     endif
        sums = add_half_words(add_half_words(sums, words, low), words >> vec4(16u), high);
    }
$   endfor
    let block = block_at(column, k);
    return fma(zero_points4(block), vec4(-(a_total.x + a_total.y + a_total.z + a_total.w)), sums) * scales4(block);
}
$ else
fn step_sums(row: u32, column: u32, k: u32) -> vec4<f32> {
    return add_products(vec4(0.0f), a_within(row, k), b_rows(0u, column, k));
}
$ endif
$ if SPLIT_K > 1

var<workgroup> partial_sums: array<vec4<f32>, SPLIT_K * VECTORS>;
$ endif

@compute @workgroup_size(SPLIT_K * VECTORS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = tile_of(workgroup.x);
    let across = invocation % VECTORS * 4u;
    let share = select(0u, invocation / VECTORS, SPLIT_K > 1u);
    let row = a_start(tile.matrix) + tile.row * a_line_stride();
    var sums = vec4(0.0f);
    for (var k = share * STEP; k < params.depth; k += SPLIT_K * STEP) {
        sums += step_sums(row, tile.column + across, k);
    }
$ if SPLIT_K > 1
    partial_sums[invocation] = sums;
    workgroupBarrier();
    if share > 0u {
        return;
    }
    for (var other = 1u; other < SPLIT_K; other++) {
        sums += partial_sums[other * VECTORS + invocation];
    }
$ endif
    finish(tile, 0u, across, sums);
}
