// In a convolution, `b` is never built. Its columns are output pixels, and its rows are the channels
// and taps of their windows. An invocation always stages the same four pixels, so it keeps the top
// left corners of their windows. Corners in the padding wrap around, and so lie outside the image.
struct Source {
    image: Matrix,
    y: vec4<u32>,
    x: vec4<u32>,
}

fn source_of(tile: Tile, member: u32) -> Source {
    let pixels = tile.column + member % VECTORS * 4u + XYZW;
    let y = over_axis(pixels, params.layouts[OUTPUT_WIDTH_AXIS]);
    let x = pixels - y * params.layouts[OUTPUT_WIDTH_AXIS].x;
    return Source(
        b_matrix(tile.matrix),
        y * params.stride_y - params.before_y,
        x * params.stride_x - params.before_x,
    );
}

fn load_source(source: Source, line: u32, k: u32) -> vec4<f32> {
    let tap_row = over_axis(vec4(k), params.layouts[TAPS_X_AXIS]).x;
    let channel = over_axis(vec4(tap_row), params.layouts[TAPS_Y_AXIS]).x;
    let y = source.y + (tap_row - channel * params.taps_y) * params.dilation_y;
    let x = source.x + (k - tap_row * params.taps_x) * params.dilation_x;
    let offsets = source.image.start + b_depth_offset(channel) + y * params.image_y + x * params.image_x;
    let inside = select(vec4(false), x < vec4(params.size_x), y < vec4(params.size_y));
    let values = select(vec4(0.0), b_decoded4(b_gather(offsets), source.image, vec4(0u)), inside);
    return select(vec4(0.0), values, k < params.depth);
}
