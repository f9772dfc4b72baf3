$ include "product.wgsl"

// A product with no barrier, which suits software adapters. An invocation sums four columns of all
// the tile's rows. A workgroup's invocations share those rows, so each load of `a` is one scalar.
// Rows and columns past the edge read whatever is there, and are never stored.
//
// The rows are unrolled, because Mesa keeps an array that a loop indexes in memory.

// Four steps of the depth in one row, which begins at `start`.
fn a_terms(a: Matrix, row: u32, start: u32, k: u32) -> vec4<f32> {
$ if A_ALONG_DEPTH
    return a_within(a, row, k);
$ else
    return a_decoded4(a_gather(start + (k + XYZW) * a_depth_offset(1u)), a, vec4(row));
$ endif
}

$ if not PACKED
// Four columns at one depth, unless B_ALONG_DEPTH.
fn b_row(b: Matrix, column: u32, k: u32) -> vec4<f32> {
    return b_within(b, column, k);
}

// Four steps of the depth.
fn b_rows(b: Matrix, column: u32, k: u32) -> mat4x4<f32> {
    if B_ALONG_DEPTH {
        return transpose(mat4x4(
            b_within(b, column, k),
            b_within(b, column + 1u, k),
            b_within(b, column + 2u, k),
            b_within(b, column + 3u, k),
        ));
    }
    return mat4x4(b_row(b, column, k), b_row(b, column, k + 1u), b_row(b, column, k + 2u), b_row(b, column, k + 3u));
}
$ endif

@compute @workgroup_size(TILE_COLUMNS / 4u)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = tile_of(workgroup.x);
    let column = tile.column + invocation * 4u;
    if column >= params.columns {
        return;
    }
    let a = a_matrix(tile.matrix);
    let b = b_matrix(tile.matrix);
    let depth = params.depth;
$ for row in range(TILE_ROWS)
    var sums{{ row }} = vec4(0.0f);
    let a{{ row }} = a.start + (tile.row + {{ row }}u) * a_line_stride();
$ endfor
    for (var k = 0u; k + 4u <= depth; k += 4u) {
        let block = b_rows(b, column, k);
$ for row in range(TILE_ROWS)
        sums{{ row }} = add_products(sums{{ row }}, a_terms(a, tile.row + {{ row }}u, a{{ row }}, k), block);
$ endfor
    }
    // A side is read along the depth only if that is a multiple of four.
$ if not (A_ALONG_DEPTH or B_ALONG_DEPTH)
    for (var k = depth & ~3u; k < depth; k++) {
        let last = b_row(b, column, k);
$ for row in range(TILE_ROWS)
        sums{{ row }} = fma(a_terms(a, tile.row + {{ row }}u, a{{ row }}, k).xxxx, last, sums{{ row }});
$ endfor
    }
$ endif
    // This is a loop, so that the epilogue is compiled once and not for each row.
    var sums = array({% for row in range(TILE_ROWS) %}sums{{ row }}, {% endfor %});
    for (var row = 0u; row < min(TILE_ROWS, params.rows - tile.row); row++) {
        epilogue(tile.matrix, tile.row + row, column, params.columns - column, sums[row]);
    }
}
