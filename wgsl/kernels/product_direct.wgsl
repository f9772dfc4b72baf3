$ include "product.wgsl"

// A product with no barrier, which suits software adapters. Each invocation computes four columns
// of every row of the tile. A software adapter runs invocations as the lanes of a CPU vector. They
// all need the same elements of `a`, so each of those takes one scalar load instead of a gather.
// Rows and columns past the edge read garbage and are never stored.
//
// The rows are unrolled, because Mesa puts an array in memory if a loop indexes it. They are
// grouped in bands of four, each behind its own `if`. The `if` skips bands past the edge. It also
// stops the compiler from interleaving all the rows, whose sums would not fit in a CPU's registers.

// The elements of one row of `a` at depths k to k + 3.
fn a_terms(row: ALine, k: u32) -> vec4<f32> {
$ if A_ALONG_DEPTH
    return a_four(row, k);
$ else
    return a_decoded4(a_gather(row.start + (k + XYZW) * a_depth_offset(1u)), row.matrix, vec4(row.number));
$ endif
}

// Four columns of `b` at depths k to k + 3, with one vector for each depth.
fn b_terms(b: Matrix, column: u32, k: u32) -> mat4x4<f32> {
$ if PACKED
    return b_rows(b_line(b, column), k);
$ else
    let line = b_line(b, column);
    if B_ALONG_DEPTH {
        return transpose(mat4x4(
            b_four(line, k),
            b_four(b_line(b, column + 1u), k),
            b_four(b_line(b, column + 2u), k),
            b_four(b_line(b, column + 3u), k),
        ));
    }
    return mat4x4(b_four(line, k), b_four(line, k + 1u), b_four(line, k + 2u), b_four(line, k + 3u));
$ endif
}

@compute @workgroup_size(TILE_COLUMNS / 4u)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = tile_of(workgroup.x);
    let column = tile.column + invocation * 4u;
    if column >= params.columns {
        return;
    }
    let a = a_matrix(tile.matrix);
    let b = b_matrix(tile.matrix);
    let rows = min(TILE_ROWS, params.rows - tile.row);
$ for row in range(TILE_ROWS)
    var sums{{ row }} = vec4(0.0f);
    let a{{ row }} = a_line(a, tile.row + {{ row }}u);
$ endfor
    for (var k = 0u; k + 4u <= params.depth; k += 4u) {
        let terms = b_terms(b, column, k);
$ for band in range(TILE_ROWS) | batch(4)
        {% if not loop.first %}if {{ band[0] }}u < rows {% endif %}{
$   for row in band
            sums{{ row }} = add_products(sums{{ row }}, a_terms(a{{ row }}, k), terms);
$   endfor
        }
$ endfor
    }
$ if not WHOLE_STEPS
    for (var k = params.depth / 4u * 4u; k < params.depth; k++) {
        let last = b_four(b_line(b, column), k);
$   for row in range(TILE_ROWS)
        sums{{ row }} = fma(a_terms(a{{ row }}, k).xxxx, last, sums{{ row }});
$   endfor
    }
$ endif
    // This is a loop, so that the epilogue is compiled once and not for each row.
    var sums = array({% for row in range(TILE_ROWS) %}sums{{ row }}, {% endfor %});
    for (var row = 0u; row < rows; row++) {
        epilogue(tile.matrix, tile.row + row, column, params.columns - column, sums[row]);
    }
}
