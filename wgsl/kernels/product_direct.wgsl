$ include "product.wgsl"

// A product with no barrier, which suits software adapters. An invocation sums four columns of all
// the tile's rows. A workgroup's invocations share those rows, so each load of `a` is one scalar.
// Rows and columns past the edge read whatever is there, and are never stored.
//
// The rows are unrolled, because Mesa keeps an array that a loop indexes in memory.

$ if not PACKED
fn b_row(start: u32, column: u32, k: u32) -> vec4<f32> {
    return b_gather(start + b_depth_offset(k) + (column + XYZW) * b_line_stride());
}

fn b_rows(start: u32, column: u32, k: u32) -> mat4x4<f32> {
    return mat4x4(
        b_row(start, column, k),
        b_row(start, column, k + 1u),
        b_row(start, column, k + 2u),
        b_row(start, column, k + 3u),
    );
}
$ endif

@compute @workgroup_size(TILE_COLUMNS / 4u)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = tile_of(workgroup.x);
    let column = tile.column + invocation * 4u;
    if column >= params.columns {
        return;
    }
    let a = a_start(tile.matrix) + tile.row * a_line_stride();
    let b = b_start(tile.matrix);
    let depth = params.depth;
    let a_step = a_depth_offset(1u);
$ for row in range(TILE_ROWS)
    var sums{{ row }} = vec4(0.0f);
    let a{{ row }} = a + {{ row }}u * a_line_stride();
$ endfor
    for (var k = 0u; k + 4u <= depth; k += 4u) {
        let block = b_rows(b, column, k);
$ for row in range(TILE_ROWS)
        sums{{ row }} = add_products(sums{{ row }}, a_gather(a{{ row }} + (k + XYZW) * a_step), block);
$ endfor
    }
    for (var k = depth & ~3u; k < depth; k++) {
        let last = b_row(b, column, k);
$ for row in range(TILE_ROWS)
        sums{{ row }} = fma(vec4(a_read(a{{ row }} + k * a_step)), last, sums{{ row }});
$ endfor
    }
    // This is a loop, so that the epilogue is compiled once and not for each row.
    var sums = array({% for row in range(TILE_ROWS) %}sums{{ row }}, {% endfor %});
    for (var row = 0u; row < min(TILE_ROWS, params.rows - tile.row); row++) {
        epilogue(tile.matrix, tile.row + row, column, params.columns - column, sums[row]);
    }
}
