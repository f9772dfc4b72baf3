// Code shared by sliding-window convolution and pooling. Each invocation computes four adjacent
// output pixels in each of LINES image rows ("lines"), for FILTERS filters. It loads each input
// pixel once, however many of its windows contain that pixel. A "tap" is one position in a window.
//
// The output is treated as a stack of matrices, with a row for each filter and a column for each
// pixel.
//
// gpuact/_kernels/sliding.py generates `epilogue`, as in product.wgsl; `image_start(matrix)`,
// `image_read(offset)`, `image_decoded` and `image_step()`, the stride along a line; and
// `outside()`, the padding's value.

// The outputs that an invocation computes, and the top left corner of the first output's window.
struct Outputs {
    exists: bool,
    matrix: u32,
    first_filter: u32,
    column: u32,
    // The number of output pixels from the first one to the end of its line.
    count: u32,
    // A negative coordinate, in the padding, wraps around to a large u32 and fails the bounds
    // check.
    top: u32,
    left: u32,
}

// A plane is one matrix's output for one set of filters. It has `params.vectors` vec4s of pixels.
fn outputs_of(workgroup: u32, invocation: u32) -> Outputs {
    let number = params.first_workgroup + workgroup;
$ if ONE_PLANE
    // The whole workgroup uses the same filters, so a software adapter loads each weight once, as a
    // scalar, for all its invocations.
    let workgroups_in_plane = (params.vectors + INVOCATIONS - 1u) / INVOCATIONS;
    let plane = number / workgroups_in_plane;
    let vector = number % workgroups_in_plane * INVOCATIONS + invocation;
$ else
    let plane = over_axis(vec4(number * INVOCATIONS + invocation), params.layouts[PLANE_AXIS]).x;
    let vector = number * INVOCATIONS + invocation - plane * params.vectors;
$ endif
    let matrix = over_axis(vec4(plane), params.layouts[FILTER_SETS_AXIS]).x;
    let down = over_axis(vec4(vector), params.layouts[LINE_AXIS]).x;
    let y = down * LINES;
    let x = (vector - down * params.layouts[LINE_AXIS].x) * 4u;
    return Outputs(
        (vector < params.vectors) & (plane < params.planes),
        matrix,
        (plane - matrix * params.layouts[FILTER_SETS_AXIS].x) * FILTERS,
        y * params.output_width + x,
        params.output_width - x,
        y * params.stride_y - params.before_y,
        x * params.stride_x - params.before_x,
    );
}

// The current position in the window. One step covers UNROLLED_TAPS taps: a whole line of the
// window if WHOLE_LINES, and otherwise one tap. The steps form one flat loop instead of nested
// loops, because some drivers cap an invocation's total number of loop iterations.
struct Cursor {
    channel: u32,
    tap_y: u32,
    tap_x: u32,
}

fn advanced(at: Cursor) -> Cursor {
    var tap_x = 0u;
    if !WHOLE_LINES {
        tap_x = select(at.tap_x + 1u, 0u, at.tap_x + 1u == params.taps_x);
    }
    let tap_y = at.tap_y + u32(tap_x == 0u);
    let ends_channel = tap_y == params.taps_y;
    return Cursor(at.channel + u32(ends_channel), select(tap_y, 0u, ends_channel), tap_x);
}

// For each tap of a step, the input pixels of the four outputs. Do not give the return type an
// alias: naga's HLSL backend then defines its constructor twice if another array has the same
// length.
fn pixels_at(outputs: Outputs, start: u32, at: Cursor) -> array<vec4<f32>, UNROLLED_TAPS> {
    let y = outputs.top + at.tap_y * params.dilation_y;
    let x = outputs.left + at.tap_x * params.dilation_x;
    let line = start + at.channel * params.image_channel + y * params.image_y;
    let width = select(0u, params.size_x, y < params.size_y);
$ for right in taps | sum(start=()) | unique
    let x{{ right }} = select(outside(), image_decoded(image_read(line + (x + {{ right }}u) * image_step()), outputs.matrix, 0u), x + {{ right }}u < width);
$ endfor
    return array({% for rights in taps %}vec4(x{{ rights | join(", x") }}), {% endfor %});
}
