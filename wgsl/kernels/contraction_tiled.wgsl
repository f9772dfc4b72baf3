{# Workgroup tiles: `side` × `side` invocations stage 16 steps of the depth in workgroup memory, and
   each sums `blocks` × `blocks` blocks of 4 × 4 in registers. An operand is loaded along whichever of
   its axes is closer in memory, so that loads coalesce. #}
$ include "contraction.wgsl"
$ set quads = side * blocks

$ for name, operand in (("a", a), ("b", b))
// Vector j of the block at depth quad d and outer quad o is at (4 d + j) * {{ quads }} + o.
var<workgroup> {{ name }}_tile: array<vec4<f32>, {{ 16 * quads }}>;

$   if not (conv and name == "b")
fn {{ name }}_depth_place(i: u32) -> u32 {
    return {{ operand.depth_place }};
}

fn stage_{{ name }}(slot: u32, start: u32, outer: u32, first: u32) {
$     if operand.along_depth
    let line = slot / 4u;
    let k = first + slot % 4u * 4u;
    let at = start + (outer + line) * {{ operand.outer_stride }};
$       if operand.quad
    let values = {{ operand.buffer }}_read4(at + k);
$       else
    let values = {{ operand.buffer }}_gather(at + vec4({% for j in range(4) %}{{ name }}_depth_place(k + {{ j }}u), {% endfor %}));
$       endif
    let place = (slot % 4u * 4u + line % 4u) * {{ quads }}u + line / 4u;
    {{ name }}_tile[place] = select(vec4(0.0), values, k + QUAD < vec4(params.depth));
$     else
    let k = first + slot / {{ quads }}u;
    let line = outer + slot % {{ quads }}u * 4u;
    let at = start + {{ name }}_depth_place(k);
$       if operand.quad
    let values = {{ operand.buffer }}_read4(at + line);
$       else
    let values = {{ operand.buffer }}_gather(at + (line + QUAD) * {{ operand.outer_stride }});
$       endif
    {{ name }}_tile[slot] = select(vec4(0.0), values, k < params.depth);
$     endif
}

$   endif
fn {{ name }}_block(depth_quad: u32, outer_quad: u32) -> mat4x4<f32> {
    let at = depth_quad * {{ 4 * quads }}u + outer_quad;
    let block = mat4x4({% for j in range(4) %}{{ name }}_tile[at + {{ j * quads }}u], {% endfor %});
    return {{ "transpose" if operand.along_depth == (name == "b") }}(block);
}

$ endfor
$ if conv
// A convolution is a product whose right matrix is never built: its columns are output pixels,
// and its rows are the channels and taps of their windows.

// The top left taps of four pixels' windows. Those in the padding wrap around, and so lie outside.
struct Corners {
    y: vec4<u32>,
    x: vec4<u32>,
}

fn corners_of(column: u32) -> Corners {
    let y = over_axis(column + QUAD, params.layouts[{{ across_output }}]);
    let x = column + QUAD - y * params.layouts[{{ across_output }}].x;
    return Corners(y * params.stride_y - params.before_y, x * params.stride_x - params.before_x);
}

fn stage_pixels(slot: u32, start: u32, corners: Corners, first: u32) {
    let k = first + slot / {{ quads }}u;
    let line = over_axis(vec4(k), params.layouts[{{ across_taps }}]).x;
    let channel = over_axis(vec4(line), params.layouts[{{ down_taps }}]).x;
    let y = corners.y + (line - channel * params.taps_y) * params.dilation_y;
    let x = corners.x + (k - line * params.taps_x) * params.dilation_x;
    let at = start + channel * {{ b.depth_stride }} + y * params.image_y + x * params.image_x;
    let inside = select(vec4(false), x < vec4(params.size_x), y < vec4(params.size_y));
    let values = select(vec4(0.0), {{ b.buffer }}_gather(at), inside);
    b_tile[slot] = select(vec4(0.0), values, k < params.depth);
}

$ endif
@compute @workgroup_size({{ side * side }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let tile = tile_of(group.x);
    let a_start = {{ a.start }};
    let b_start = {{ b.start }};
$ if conv
    let corners = corners_of(tile.column + lane % {{ quads }}u * 4u);
$ endif
$ for n in range(4 * blocks * blocks)
    var sums{{ n }} = vec4(0.0f);
$ endfor
    for (var first = 0u; first < params.depth; first += 16u) {
$ for n in range(0, 16 * quads, side * side)
        stage_a(lane + {{ n }}u, a_start, tile.row, first);
$   if conv
        stage_pixels(lane + {{ n }}u, b_start, corners, first);
$   else
        stage_b(lane + {{ n }}u, b_start, tile.column, first);
$   endif
$ endfor
        workgroupBarrier();
        for (var depth_quad = 0u; depth_quad < 4u; depth_quad++) {
$ for n in range(blocks)
            let a{{ n }} = a_block(depth_quad, lane / {{ side }}u + {{ side * n }}u);
            let b{{ n }} = b_block(depth_quad, lane % {{ side }}u + {{ side * n }}u);
$ endfor
$ for n in range(4 * blocks * blocks)
            sums{{ n }} = add_products(sums{{ n }}, a{{ n // (4 * blocks) }}[{{ n % 4 }}], b{{ n // 4 % blocks }});
$ endfor
        }
        workgroupBarrier();
    }
    var sums = array({% for n in range(4 * blocks * blocks) %}sums{{ n }}, {% endfor %});
    for (var n = 0u; n < {{ 4 * blocks * blocks }}u; n++) {
        let row = tile.row + n / {{ 4 * blocks }}u * {{ 4 * side }}u + lane / {{ side }}u * 4u + n % 4u;
        let column = tile.column + n / 4u % {{ blocks }}u * {{ 4 * side }}u + lane % {{ side }}u * 4u;
        if (row < params.rows) & (column < params.columns) {
            epilogue(tile.matrix, row, column, params.columns - column, sums[n]);
        }
    }
}
