// Code shared by the matrix product kernels. They compute a × b for a stack of matrices. The summed
// axis is called the depth, and its index is k. A "line" is a row of `a` or a column of `b`. Each
// workgroup computes one output tile of TILE_ROWS × TILE_COLUMNS. `a_four` loads four elements of
// `a`: four depths of one line if A_ALONG_DEPTH, and otherwise four lines at one depth. `b_four`
// and B_ALONG_DEPTH work the same way.
//
// gpuact/_kernels/product.py generates:
// - `epilogue(matrix, row, column, count, sums)` applies the fused ops to four adjacent outputs in
//   a row, and stores the first `count` of them. A `count` above four means all four.
// - `a_decoded(x, matrix, line)` and `b_decoded` apply the operand's zero point and scale, if it
//   has them, to a stored element.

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
// Zeroes the elements of `four`, loaded at depth k, that lie past the end of the depth. Lines past
// the edge of the matrix need no such masking, because their results are never stored. WHOLE_STEPS
// means that the depth is a multiple of the kernel's step, so no load passes its end.
fn or_zeros(four: vec4<f32>, k: u32, along_depth: bool) -> vec4<f32> {
    return select(zeros_past(four, k, params.depth, along_depth), four, WHOLE_STEPS);
}

$ endif
struct Tile {
    matrix: u32,
    row: u32,
    column: u32,
}

// Consecutive workgroups move down the rows, so that they find the same columns of `b` in the
// cache.
fn tile_of(workgroup: u32) -> Tile {
    let number = params.first_workgroup + workgroup;
    let stack = number / params.row_tiles;
    return Tile(
        stack / params.column_tiles,
        number % params.row_tiles * TILE_ROWS,
        stack % params.column_tiles * TILE_COLUMNS,
    );
}

// Runs the epilogue on four sums at (down, across) within the tile, unless they are outside the
// output.
fn finish(tile: Tile, down: u32, across: u32, sums: Element4) {
    let row = tile.row + down;
    let column = tile.column + across;
    if (row < params.rows) & (column < params.columns) {
        epilogue(tile.matrix, row, column, params.columns - column, sums);
    }
}
