// The entry point of sliding_conv.wgsl for one filter and two lines of outputs. A depthwise
// convolution does little arithmetic per pixel, so its time goes on loads. The windows of two
// adjacent lines overlap, and computing both together loads the shared pixels once.
//
// The cursor covers the lines of both windows, so `params.taps_y` is the window's height plus the
// vertical stride.
@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let outputs = outputs_of(workgroup.x, invocation);
    if !outputs.exists {
        return;
    }
    let image = image_start(outputs.matrix);
    let weights = weights_start(outputs.matrix) + outputs.first_filter * params.weights_filter;
    var upper = vec4(0.0f);
    var lower = vec4(0.0f);
    var at = Cursor();
    for (var remaining = params.steps; remaining > 0u; remaining--) {
        let pixels = pixels_at(outputs, image, at);
        let tap = weights + at.channel * params.weights_channel + at.tap_y * params.weights_y + at.tap_x * weights_step();
        if at.tap_y + params.stride_y < params.taps_y {
            upper = add_taps(upper, pixels, tap, outputs.matrix, outputs.first_filter);
        }
        if at.tap_y >= params.stride_y {
            lower = add_taps(lower, pixels, tap - params.stride_y * params.weights_y, outputs.matrix, outputs.first_filter);
        }
        at = advanced(at);
    }
    // This is a loop, so that the epilogue is compiled once.
    let end = min(outputs.column + 2u * params.output_width, params.columns);
    for (var column = outputs.column; column < end; column += params.output_width) {
        epilogue(outputs.matrix, outputs.first_filter, column, outputs.count, upper);
        upper = lower;
    }
}
