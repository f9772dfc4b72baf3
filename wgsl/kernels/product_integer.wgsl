$ include "product.wgsl"

// A product of integers. Each invocation computes a 4 × 4 block, with sums that wrap at 64 bits. If
// the result has 32 bits, the high words are never read, and the compiler removes that work.

fn add_multiple(sums: Int4, a: Int, b: Int4) -> Int4 {
    return Int4(
        add_int(sums.x, multiply_int(a, b.x)),
        add_int(sums.y, multiply_int(a, b.y)),
        add_int(sums.z, multiply_int(a, b.z)),
        add_int(sums.w, multiply_int(a, b.w)),
    );
}

@compute @workgroup_size(TILE_COLUMNS / 4u)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = tile_of(workgroup.x);
    let column = tile.column + invocation * 4u;
    let rows = a_matrix(tile.matrix).start + (tile.row + XYZW) * a_line_stride();
    let columns = b_matrix(tile.matrix).start + (column + XYZW) * b_line_stride();
    let depth = select(0u, params.depth, column < params.columns);
    var sums0 = Int4();
    var sums1 = Int4();
    var sums2 = Int4();
    var sums3 = Int4();
    for (var k = 0u; k < depth; k++) {
        let a = a_gather(rows + a_depth_offset(k));
        let b = b_gather(columns + b_depth_offset(k));
        sums0 = add_multiple(sums0, a.x, b);
        sums1 = add_multiple(sums1, a.y, b);
        sums2 = add_multiple(sums2, a.z, b);
        sums3 = add_multiple(sums3, a.w, b);
    }
    for (var row = 0u; row < TILE_ROWS; row++) {
        finish(tile, row, invocation * 4u, sums0);
        // Shift the rows instead of indexing an array, so the compiler still sees which words are
        // unused.
        sums0 = sums1;
        sums1 = sums2;
        sums2 = sums3;
    }
}
