// Loads the left operand of a channels-last convolution that is computed as a product (implicit
// im2col). The matrix `a` is never stored. It has a row for each output pixel. It has a column for
// each tap (position in the window) and channel. The channel varies fastest, so one vec4 load
// covers four columns.
//
// gpuact/_kernels/operands.py generates `image4(offset)`, `dilation_y()` and `dilation_x()`.

// The top left corner of a window. A negative coordinate, in the padding, wraps around to a large
// u32, so one comparison with the image's size checks both bounds.
struct ALine {
    y: u32,
    x: u32,
    offset: u32,
}

fn a_matrix(number: u32) -> Matrix {
    return Matrix();
}

fn a_line(a: Matrix, pixel: u32) -> ALine {
    let in_row = params.layouts[OUTPUT_WIDTH_AXIS];
    let in_column = params.layouts[OUTPUT_HEIGHT_AXIS];
    let row = over_axis(vec4(pixel), in_row).x;
    let image = over_axis(vec4(row), in_column).x;
    let y = (row - image * in_column.x) * params.stride_y - params.before_y;
    let x = (pixel - row * in_row.x) * params.stride_x - params.before_x;
    return ALine(y, x, (image * params.size_y + y) * params.image_y + x * params.image_x);
}

fn a_fetch(corner: ALine, k: u32) -> Fetched {
    let in_tap = params.layouts[CHANNEL_AXIS];
    let tap = over_axis(vec4(k), in_tap).x;
    let tap_y = over_axis(vec4(tap), params.layouts[TAPS_X_AXIS]).x;
    let down = tap_y * dilation_y();
    let across = (tap - tap_y * params.taps_x) * dilation_x();
    let from_corner = down * params.image_y + across * params.image_x + k - tap * in_tap.x;
    let inside = (corner.y + down < params.size_y) & (corner.x + across < params.size_x);
    return Fetched(image4(corner.offset + from_corner), vec4(inside));
}

fn a_four(corner: ALine, k: u32) -> vec4<f32> {
    return with_padding(a_fetch(corner, k));
}
