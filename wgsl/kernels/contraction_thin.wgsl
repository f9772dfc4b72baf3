{# A GPU's product of a few rows, in which each element of the right side is used too seldom to be
   worth staging. An invocation sums four columns over one of `slices` shares of the depth.
   Neighbouring invocations differ along the right side's closer axis, so that its loads coalesce. #}
$ include "contraction.wgsl"
$ include "contraction_operands.wgsl"
$ set quads = tile_columns // 4

$ if slices > 1
var<workgroup> shares: array<vec4<f32>, {{ tile_rows * slices * quads }}>;

$ endif
@compute @workgroup_size({{ slices * quads }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let tile = tile_of(group.x);
    let a_start = {{ a.start }};
    let b_start = {{ b.start }};
$ if b.along_depth
    let quad = lane / {{ slices }}u;
    let slice = lane % {{ slices }}u;
$ else
    let quad = lane % {{ quads }}u;
    let slice = lane / {{ quads }}u;
$ endif
    let column = tile.column + quad * 4u;
    let depth = select(0u, params.depth, column < params.columns);
$ for row in range(tile_rows)
    var sums{{ row }} = vec4(0.0f);
$ endfor
    for (var k = slice * 4u; k < depth; k += {{ slices * 4 }}u) {
$ if b.along_depth
        let b = transpose(mat4x4({% for j in range(4) %}b_four(b_start, column + {{ j }}u, k), {% endfor %}));
$ else
        let b = mat4x4({% for j in range(4) %}b_four(b_start, column, k + {{ j }}u), {% endfor %});
$ endif
$ for row in range(tile_rows)
        sums{{ row }} = add_products(sums{{ row }}, a_four(a_start, tile.row + {{ row }}u, k), b);
$ endfor
    }
$ if slices > 1
$   for row in range(tile_rows)
    shares[({{ row * slices }}u + slice) * {{ quads }}u + quad] = sums{{ row }};
$   endfor
    workgroupBarrier();
    if lane < {{ tile_rows * quads }}u {
        let row = lane / {{ quads }}u;
        var total = vec4(0.0f);
        for (var share = 0u; share < {{ slices }}u; share++) {
            total += shares[(row * {{ slices }}u + share) * {{ quads }}u + lane % {{ quads }}u];
        }
        finish(tile, row, lane % {{ quads }}u * 4u, total);
    }
$ else
    var sums = array({% for row in range(tile_rows) %}sums{{ row }}, {% endfor %});
    for (var row = 0u; row < {{ tile_rows }}u; row++) {
        finish(tile, row, quad * 4u, sums[row]);
    }
$ endif
}
