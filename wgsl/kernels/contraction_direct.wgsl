{# A software adapter's product, with no barrier: an invocation sums four columns of `tile_rows`
   rows. A workgroup takes the same rows, so a load of the left matrix is one scalar, broadcast.
   Rows and columns past the edge read whatever is there, and are never stored. #}
$ include "contraction.wgsl"

fn b_row(start: u32, column: u32) -> vec4<f32> {
    return {{ b.buffer }}_gather(start + (column + QUAD) * {{ b.outer_stride }});
}

@compute @workgroup_size({{ tile_columns // 4 }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let tile = tile_of(group.x);
    let column = tile.column + lane * 4u;
    if column >= params.columns {
        return;
    }
    let b_start = {{ b.start }};
    let a0 = {{ a.start }} + tile.row * {{ a.outer_stride }};
$ for row in range(tile_rows)
    var sums{{ row }} = vec4(0.0f);
$   if row
    let a{{ row }} = a{{ row - 1 }} + {{ a.outer_stride }};
$   endif
$ endfor
    let depth = params.depth;
    let a_depth = {{ a.depth_stride }};
    let b_depth = {{ b.depth_stride }};
    for (var k = 0u; k + 4u <= depth; k += 4u) {
        let b = mat4x4({% for step in range(4) %}b_row(b_start + (k + {{ step }}u) * b_depth, column), {% endfor %});
$ for row in range(tile_rows)
        sums{{ row }} = add_products(sums{{ row }}, {{ a.buffer }}_gather(a{{ row }} + (k + QUAD) * a_depth), b);
$ endfor
    }
    for (var k = depth & ~3u; k < depth; k++) {
        let b = b_row(b_start + k * b_depth, column);
$ for row in range(tile_rows)
        sums{{ row }} = fma(vec4({{ a.buffer }}_read(a{{ row }} + k * a_depth)), b, sums{{ row }});
$ endfor
    }
    // A loop, so that the epilogue is compiled once and not for each row.
    var sums = array({% for row in range(tile_rows) %}sums{{ row }}, {% endfor %});
    for (var row = 0u; row < min({{ tile_rows }}u, params.rows - tile.row); row++) {
        epilogue(tile.matrix, tile.row + row, column, params.columns - column, sums[row]);
    }
}
