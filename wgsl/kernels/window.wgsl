{# Pooling and depthwise convolution: one plane in, one plane out. An invocation takes four
   neighbours in a row, and loads once each pixel that their windows share. #}
$ include "bindings.wgsl"
$ include "fused.wgsl"

fn pixel(line_start: u32, line_inside: bool, x: u32) -> f32 {
    let value = {{ image }}_read(line_start + x * params.b_x);
    return select({{ empty }}, value, line_inside && x < params.size_x);
}

@compute @workgroup_size({{ invocations }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let quad = (params.first_group + group.x) * {{ invocations }}u + lane;
    if quad >= params.quads {
        return;
    }
    let line = over_axis(vec4(quad), params.layouts[{{ across_quads }}]).x;
    let i = over_axis(vec4(line), params.layouts[{{ down_output }}]).x;
    let output_x = (quad - line * params.layouts[{{ across_quads }}].x) * 4u;
    // Coordinates in the padding wrap around, and so compare as outside.
    let top = (line - i * params.layouts[{{ down_output }}].x) * params.stride_y - params.before_y;
    let left = output_x * params.stride_x - params.before_x;
    let plane = {{ plane }};
$ if job == "conv"
    let weights = {{ weights_start }};
$ endif
    var folded = vec4({{ empty }});
    for (var tap_y = 0u; tap_y < params.taps_y; tap_y++) {
        let y = top + tap_y * params.dilation_y;
        let line_start = plane + y * params.b_y;
$ if looped
        for (var tap_x = 0u; tap_x < params.taps_x; tap_x++) {
$ else
        {
            let tap_x = 0u;
$ endif
$ for offset in taps | sum(start=()) | unique
            let x{{ offset }} = pixel(line_start, y < params.size_y, left + tap_x * params.dilation_x + {{ offset }}u);
$ endfor
$ for offsets in taps
$   set pixels = "vec4(x%d, x%d, x%d, x%d)" % offsets
$   if job == "conv"
            folded = fma({{ pixels }}, vec4({{ weights }}_read(weights + tap_y * params.a_y + (tap_x + {{ loop.index0 }}u) * params.a_x)), folded);
$   elif job == "max"
            folded = vec4({% for offset in offsets %}maximum_float(folded[{{ loop.index0 }}], x{{ offset }}), {% endfor %});
$   else
            folded += {{ pixels }};
$   endif
$ endfor
        }
    }
$ if job == "mean"
    let down = taps_between(i32(top), params.taps_y, params.dilation_y, i32(params.low_y), i32(params.high_y));
$   for n in range(4)
    folded[{{ n }}] /= f32(down * taps_between(
        i32(left + {{ n }}u * params.stride_x), params.taps_x, params.dilation_x, i32(params.low_x), i32(params.high_x)));
$   endfor
$ endif
$ for n in range(4)
    if output_x + {{ n }}u < params.output_width {
        epilogue(line * params.output_width + output_x + {{ n }}u, folded[{{ n }}]);
    }
$ endfor
}
