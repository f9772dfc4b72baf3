{# A register tile with no barrier: each invocation sums four columns of `tile_rows` rows. The
   whole workgroup takes the same rows, so a load of the left matrix is one scalar, broadcast.
   Rows and columns past the edge read whatever is there, and are never stored. #}
$ include "contraction.wgsl"

$ macro b_row(k)
$   if conv
read_pixels(pixels, b_start + {{ k }} * params.b_depth)
$   elif b.quad
{{ b.buffer }}_read4(b_start + column + {{ k }} * params.b_depth)
$   else
{{ b.buffer }}_gather(b_start + (column + QUAD) * params.b_outer + {{ k }} * params.b_depth)
$   endif
$ endmacro

@compute @workgroup_size({{ tile_columns // 4 }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let tile = tile_of(group.x);
    let column = tile.column + lane * 4u;
    if column >= params.columns {
        return;
    }
    let i = tile.matrix;
    let a_rows = {{ a.start }} + tile.row * params.a_outer;
    let b_start = {{ b.start }};
$ for row in range(tile_rows)
    var sums{{ row }} = vec4(0.0f);
$ endfor
$ if conv
    let corners = corners_of(column);
    for (var tap = 0u; tap < params.taps_y * params.taps_x; tap++) {
        let tap_y = tap / params.taps_x;
        let tap_x = tap % params.taps_x;
        let pixels = pixels_of(corners, tap_y, tap_x);
        let a_start = a_rows + tap_y * params.a_y + tap_x * params.a_x;
$ else
    {
        let a_start = a_rows;
$ endif
        var k = 0u;
        for (; k + 4u <= params.depth; k += 4u) {
            let b = mat4x4(
$ for step in range(4)
                {{ b_row("(k + %du)" % step) | trim }},
$ endfor
            );
$ for row in range(tile_rows)
$   set at = "a_start + %du * params.a_outer" % row
$   if a.quad
            sums{{ row }} = add_products(sums{{ row }}, {{ a.buffer }}_read4({{ at }} + k), b);
$   else
            sums{{ row }} = add_products(sums{{ row }}, {{ a.buffer }}_gather({{ at }} + (k + QUAD) * params.a_depth), b);
$   endif
$ endfor
        }
$ if not a.quad
        for (; k < params.depth; k++) {
            let b = {{ b_row("k") | trim }};
$   for row in range(tile_rows)
            sums{{ row }} = fma(vec4({{ a.buffer }}_read(a_start + {{ row }}u * params.a_outer + k * params.a_depth)), b, sums{{ row }});
$   endfor
        }
$ endif
    }
    // A loop, so that the epilogue is compiled four times and not once for each sum.
    var sums = array({% for row in range(tile_rows) %}sums{{ row }}, {% endfor %});
    for (var row = 0u; row < min({{ tile_rows }}u, params.rows - tile.row); row++) {
        store_four(tile.matrix, tile.row + row, column, sums[row]);
    }
}
