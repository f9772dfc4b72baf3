$ include "sliding.wgsl"

// Direct convolution with no barrier. Taps and filters are unrolled, to keep the sums in registers.
// The filters are grouped in bands of four, each behind its own `if`. The `if` skips bands past the
// last filter, and stops the compiler from interleaving more sums than fit in registers.
//
// gpuact/_kernels/sliding.py generates `weights_start(matrix)`, `weights_read(offset)`,
// `weights_decoded` and `weights_step()`.

fn add_taps(before: vec4<f32>, pixels: array<vec4<f32>, UNROLLED_TAPS>, weights: u32, matrix: u32, number: u32) -> vec4<f32> {
    var sums = before;
$ for tap in range(UNROLLED_TAPS)
    let weight{{ tap }} = weights_decoded(weights_read(weights + {{ tap }}u * weights_step()), matrix, number);
    sums = fma(pixels[{{ tap }}], vec4(weight{{ tap }}), sums);
$ endfor
    return sums;
}

$ if LINES == 2
$   include "sliding_two_lines.wgsl"
$ else
@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let outputs = outputs_of(workgroup.x, invocation);
    if !outputs.exists {
        return;
    }
    let image = image_start(outputs.matrix);
    let weights = weights_start(outputs.matrix) + outputs.first_filter * params.weights_filter;
$ for n in range(FILTERS)
    var sums{{ n }} = vec4(0.0f);
    let filter{{ n }} = weights + {{ n }}u * params.weights_filter;
$ endfor
    var at = Cursor();
    for (var remaining = params.steps; remaining > 0u; remaining--) {
        let pixels = pixels_at(outputs, image, at);
        let tap = at.channel * params.weights_channel + at.tap_y * params.weights_y + at.tap_x * weights_step();
$ for band in range(FILTERS) | batch(4)
        {% if not loop.first %}if outputs.first_filter + {{ band[0] }}u < params.rows {% endif %}{
$   for n in band
            sums{{ n }} = add_taps(sums{{ n }}, pixels, filter{{ n }} + tap, outputs.matrix, outputs.first_filter + {{ n }}u);
$   endfor
        }
$ endfor
        at = advanced(at);
    }
$ if FILTERS == 1
    epilogue(outputs.matrix, outputs.first_filter, outputs.column, outputs.count, sums0);
$ else
    // This is a loop, so that the epilogue is compiled once and not for each filter.
    var sums = array({% for n in range(FILTERS) %}sums{{ n }}, {% endfor %});
    for (var n = 0u; n < min(FILTERS, params.rows - outputs.first_filter); n++) {
        epilogue(outputs.matrix, outputs.first_filter + n, outputs.column, outputs.count, sums[n]);
    }
$ endif
}
$ endif
