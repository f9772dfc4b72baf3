{# Workgroup tiles: `side` × `side` invocations stage 16 steps of the depth in workgroup memory, and
   each sums `blocks` × `blocks` blocks of 4 × 4 in registers. Where tiles are too few to fill a GPU,
   a workgroup has four such `slices`, which take the steps in turn and then add up their sums. #}
$ include "contraction.wgsl"
$ include "contraction_operands.wgsl"
$ set quads = side * blocks

$ for name, operand in (("a", a), ("b", b))
// Vector j of the block at depth quad d and outer quad o is at (4 d + j) * {{ quads }} + o,
// counted from the `own` part of its slice.
var<workgroup> {{ name }}_tile: array<vec4<f32>, {{ slices * 16 * quads }}>;

$   if not (conv and name == "b")
fn stage_{{ name }}(own: u32, slot: u32, start: u32, outer: u32, first: u32) {
$     if operand.along_depth
    let line = slot / 4u;
    let place = (slot % 4u * 4u + line % 4u) * {{ quads }}u + line / 4u;
    {{ name }}_tile[own + place] = {{ name }}_four(start, outer + line, first + slot % 4u * 4u);
$     else
    {{ name }}_tile[own + slot] = {{ name }}_four(start, outer + slot % {{ quads }}u * 4u, first + slot / {{ quads }}u);
$     endif
}

$   endif
fn {{ name }}_block(own: u32, depth_quad: u32, outer_quad: u32) -> mat4x4<f32> {
    let at = own + depth_quad * {{ 4 * quads }}u + outer_quad;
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

fn stage_pixels(own: u32, slot: u32, start: u32, corners: Corners, first: u32) {
    let k = first + slot / {{ quads }}u;
    let line = over_axis(vec4(k), params.layouts[{{ across_taps }}]).x;
    let channel = over_axis(vec4(line), params.layouts[{{ down_taps }}]).x;
    let y = corners.y + (line - channel * params.taps_y) * params.dilation_y;
    let x = corners.x + (k - line * params.taps_x) * params.dilation_x;
    let at = start + channel * {{ b.depth_stride }} + y * params.image_y + x * params.image_x;
    let inside = select(vec4(false), x < vec4(params.size_x), y < vec4(params.size_y));
    let values = select(vec4(0.0), {{ b.buffer }}_gather(at), inside);
    b_tile[own + slot] = select(vec4(0.0), values, k < params.depth);
}

$ endif
@compute @workgroup_size({{ slices * side * side }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let slice = {{ "invocation / %du" % (side * side) if slices > 1 else "0u" }};
    let lane = invocation - slice * {{ side * side }}u;
    let own = slice * {{ 16 * quads }}u;
    let tile = tile_of(group.x);
    let a_start = {{ a.start }};
    let b_start = {{ b.start }};
$ if conv
    let corners = corners_of(tile.column + lane % {{ quads }}u * 4u);
$ endif
$ for n in range(4 * blocks * blocks)
    var sums{{ n }} = vec4(0.0f);
$ endfor
    for (var done = 0u; done < params.depth; done += {{ 16 * slices }}u) {
        let first = done + slice * 16u;
$ for n in range(0, 16 * quads, side * side)
        stage_a(own, lane + {{ n }}u, a_start, tile.row, first);
$   if conv
        stage_pixels(own, lane + {{ n }}u, b_start, corners, first);
$   else
        stage_b(own, lane + {{ n }}u, b_start, tile.column, first);
$   endif
$ endfor
        workgroupBarrier();
        for (var depth_quad = 0u; depth_quad < 4u; depth_quad++) {
$ for n in range(blocks)
            let a{{ n }} = a_block(own, depth_quad, lane / {{ side }}u + {{ side * n }}u);
            let b{{ n }} = b_block(own, depth_quad, lane % {{ side }}u + {{ side * n }}u);
$ endfor
$ for n in range(4 * blocks * blocks)
            sums{{ n }} = add_products(sums{{ n }}, a{{ n // (4 * blocks) }}[{{ n % 4 }}], b{{ n // 4 % blocks }});
$ endfor
        }
        workgroupBarrier();
    }
$ if slices > 1
    // The staged steps are spent, so their memory takes the sums. Slice n finishes row n of a block.
$   for n in range(4)
    {{ "aabb"[n] }}_tile[{{ n % 2 * 4 * side * side }}u + invocation] = sums{{ n }};
$   endfor
    workgroupBarrier();
    var total = vec4(0.0f);
    for (var share = 0u; share < 4u; share++) {
        let at = (slice % 2u * 4u + share) * {{ side * side }}u + lane;
        total += select(a_tile[at], b_tile[at], slice >= 2u);
    }
    finish(tile, lane / {{ side }}u * 4u + slice, lane % {{ side }}u * 4u, total);
$ else
    var sums = array({% for n in range(4 * blocks * blocks) %}sums{{ n }}, {% endfor %});
    for (var n = 0u; n < {{ 4 * blocks * blocks }}u; n++) {
        let row = n / {{ 4 * blocks }}u * {{ 4 * side }}u + lane / {{ side }}u * 4u + n % 4u;
        let column = n / 4u % {{ blocks }}u * {{ 4 * side }}u + lane % {{ side }}u * 4u;
        finish(tile, row, column, sums[n]);
    }
$ endif
}
