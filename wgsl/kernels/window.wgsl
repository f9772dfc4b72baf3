{# Sliding windows: pooling, and convolution with no barrier. An invocation takes four neighbours
   in a line, for `filters` filters, and loads once each pixel that their windows share.
   The output is a stack of matrices with a row for each filter and a column for each pixel. #}
$ include "bindings.wgsl"
$ include "fused.wgsl"

@compute @workgroup_size({{ invocations }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
$ if shares_weights
    // The whole workgroup takes the same filters, so a load of a weight is one scalar, broadcast.
    let groups_in_plane = (params.quads + {{ invocations - 1 }}u) / {{ invocations }}u;
    let plane = (params.first_group + group.x) / groups_in_plane;
    let quad = (params.first_group + group.x) % groups_in_plane * {{ invocations }}u + lane;
$ else
    let number = (params.first_group + group.x) * {{ invocations }}u + lane;
    let plane = over_axis(vec4(number), params.layouts[{{ over_quads }}]).x;
    let quad = number - plane * params.quads;
$ endif
    if (quad >= params.quads) | (plane >= params.planes) {
        return;
    }
    let matrix = over_axis(vec4(plane), params.layouts[{{ over_row_tiles }}]).x;
    let first_row = (plane - matrix * params.layouts[{{ over_row_tiles }}].x) * {{ filters }}u;
    let output_y = over_axis(vec4(quad), params.layouts[{{ across_quads }}]).x;
    let output_x = (quad - output_y * params.layouts[{{ across_quads }}].x) * 4u;
    // Coordinates in the padding wrap around, and so lie outside.
    let top = output_y * params.stride_y - params.before_y;
    let left = output_x * params.stride_x - params.before_x;
    let image_start = {{ image_start }};
    let empty = {{ empty }};
$ for n in range(filters)
    var folded{{ n }} = vec4(empty);
$   if job == "conv"
    let filter{{ n }} = {{ "filter%d + " % (n - 1) if n else weights_start ~ " + first_row * " }}params.weights_filter;
$   endif
$ endfor
    // One pass for each channel and line of the window and, if it is not unrolled, each tap.
    var channel = 0u;
    var tap_y = 0u;
    var tap_x = 0u;
    for (var remaining = params.passes; remaining > 0u; remaining--) {
        let y = top + tap_y * params.dilation_y;
        let x = left + tap_x * params.dilation_x;
        let line = image_start + channel * params.image_channel + y * params.image_y;
        let width = select(0u, params.size_x, y < params.size_y);
$ for offset in taps | sum(start=()) | unique
        let x{{ offset }} = select(empty, {{ image }}_read(line + (x + {{ offset }}u) * {{ image_step }}), x + {{ offset }}u < width);
$ endfor
$ if job == "conv"
        let taps = channel * params.weights_channel + tap_y * params.weights_y + tap_x * {{ weights_step }};
$ endif
$ for n in range(filters)
$   for offsets in taps
$     set pixels = "vec4(x%d, x%d, x%d, x%d)" % offsets
$     if job == "conv"
        folded{{ n }} = fma({{ pixels }}, vec4({{ weights }}_read(filter{{ n }} + taps + {{ loop.index0 }}u * {{ weights_step }})), folded{{ n }});
$     elif job == "max"
        folded0 = vec4({% for offset in offsets %}maximum_float(folded0[{{ loop.index0 }}], x{{ offset }}), {% endfor %});
$     else
        folded0 += {{ pixels }};
$     endif
$   endfor
$ endfor
$ if looped
        tap_x = select(tap_x + 1u, 0u, tap_x + 1u == params.taps_x);
$ endif
        tap_y += u32(tap_x == 0u);
        channel += u32(tap_y == params.taps_y);
        tap_y = select(tap_y, 0u, tap_y == params.taps_y);
    }
$ if job == "mean"
    let down = taps_between(i32(top), params.taps_y, params.dilation_y, i32(params.low_y), i32(params.high_y));
$   for n in range(4)
    folded0[{{ n }}] /= f32(down * taps_between(
        i32(left + {{ n }}u * params.stride_x), params.taps_x, params.dilation_x, i32(params.low_x), i32(params.high_x)));
$   endfor
$ endif
    let column = output_y * params.output_width + output_x;
$ if filters == 1
    epilogue(matrix, first_row, column, params.output_width - output_x, folded0);
$ else
    var folded = array({% for n in range(filters) %}folded{{ n }}, {% endfor %});
    for (var n = 0u; n < min({{ filters }}u, params.rows - first_row); n++) {
        epilogue(matrix, first_row + n, column, params.output_width - output_x, folded[n]);
    }
$ endif
}
