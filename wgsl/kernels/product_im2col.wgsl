// Loads the right operand of a convolution that is computed as a product (implicit im2col). The
// matrix `b` is never stored. It has a column for each output pixel, and a row for each channel and
// tap (position in the window). Four adjacent columns are gathered at once, with one load each.
//
// gpuact/_kernels/windows.py generates `dilation_y()`, `dilation_x()` and `image_step()`, the
// stride along a row of the image.

// The top left corners of four windows. A negative coordinate, in the padding, wraps around to a
// large u32, so one comparison with the image's size checks both bounds.
struct BLine {
    image: Matrix,
    y: vec4<u32>,
    x: vec4<u32>,
    offsets: vec4<u32>,
}

fn b_line(image: Matrix, first_pixel: u32) -> BLine {
    let pixels = first_pixel + XYZW;
    let down = over_axis(pixels, params.layouts[OUTPUT_WIDTH_AXIS]);
    let y = down * params.stride_y - params.before_y;
    let x = (pixels - down * params.layouts[OUTPUT_WIDTH_AXIS].x) * params.stride_x - params.before_x;
    return BLine(image, y, x, image.start + y * params.image_y + x * image_step());
}

fn b_fetch(corners: BLine, k: u32) -> Fetched {
    let down = k / TAPS_X % TAPS_Y * dilation_y();
    let across = k % TAPS_X * dilation_x();
    let tap = b_depth_offset(k / (TAPS_X * TAPS_Y)) + down * params.image_y + across * image_step();
    let inside = (corners.y + down < vec4(params.size_y)) & (corners.x + across < vec4(params.size_x));
    return Fetched(b_decoded4(b_gather(corners.offsets + tap), corners.image, vec4(0u)), inside);
}
