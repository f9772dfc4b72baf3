$ include "sliding.wgsl"

// The maximum, the sum or the mean of each window.

fn combine(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> {
    if MAXIMUM {
        return maximum_of_four(a, b);
    }
    return a + b;
}

// How many taps of a window count in its mean.
fn counted_taps(top: u32, left: u32) -> f32 {
    let down = taps_between(i32(top), params.taps_y, params.dilation_y, i32(params.low_y), i32(params.high_y));
    let across = taps_between(i32(left), params.taps_x, params.dilation_x, i32(params.low_x), i32(params.high_x));
    return f32(down * across);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let outputs = outputs_of(workgroup.x, invocation);
    if !outputs.exists {
        return;
    }
    let image = image_start(outputs.matrix);
    var results = vec4(outside());
    var at = Cursor();
    for (var remaining = params.steps; remaining > 0u; remaining--) {
        let pixels = pixels_at(outputs, image, at);
$ for tap in range(UNROLLED_TAPS)
        results = combine(results, pixels[{{ tap }}]);
$ endfor
        at = advanced(at);
    }
    if MEAN {
        let lefts = outputs.left + XYZW * params.stride_x;
        results /= vec4(
            counted_taps(outputs.top, lefts.x),
            counted_taps(outputs.top, lefts.y),
            counted_taps(outputs.top, lefts.z),
            counted_taps(outputs.top, lefts.w),
        );
    }
    epilogue(outputs.matrix, 0u, outputs.column, outputs.count, results);
}
