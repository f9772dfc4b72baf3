// What the kernels of matrix products share. The product is a × b, summed over the depth k.
// A workgroup computes one tile of TILE_ROWS × TILE_COLUMNS.
//
// Generated: `epilogue(matrix, row, column, count, sums)`, which takes the first `count` of four
// neighbours in a row of the output; and `a_decoded(x, matrix, line)` and `b_decoded`, which apply a
// side's zero point and scale, if it has any, to a stored element.

$ include "product_operands.wgsl"
$ if A_IS_IMAGE
$   include "product_windows.wgsl"
$ endif
$ if PACKED
$   include "product_packed.wgsl"
$ elif B_IS_IMAGE
$   include "product_im2col.wgsl"
$ endif

$ if WHOLE_STEPS is defined
// What a side gives for step k. Past its last line it gives whatever is there, which is never stored.
fn or_zeros(four: vec4<f32>, k: u32, along_depth: bool) -> vec4<f32> {
    return select(zeros_past(four, k, params.depth, along_depth), four, WHOLE_STEPS);
}

$ endif
struct Tile {
    matrix: u32,
    row: u32,
    column: u32,
}

// Neighbouring workgroups take the same columns, so that they find those in the cache.
fn tile_of(workgroup: u32) -> Tile {
    let number = params.first_workgroup + workgroup;
    let stack = number / params.row_tiles;
    return Tile(
        stack / params.column_tiles,
        number % params.row_tiles * TILE_ROWS,
        stack % params.column_tiles * TILE_COLUMNS,
    );
}

// Takes four sums that start at this row and column of the tile, if the output reaches so far.
fn finish(tile: Tile, down: u32, across: u32, sums: Element4) {
    let row = tile.row + down;
    let column = tile.column + across;
    if (row < params.rows) & (column < params.columns) {
        epilogue(tile.matrix, row, column, params.columns - column, sums);
    }
}
