// One pass of finding a tensor's range for dynamic quantisation. Each workgroup finds the maximum
// and the minimum of SPAN elements, extended to include zero. The LAST pass has a single workgroup,
// which writes the scale and the zero point instead.
//
// Both extremes come from integer maxima of the floats' bits. Read as i32, the largest positive
// float has the largest bits. Read as u32, the most negative float does, because its sign bit is
// set. A NaN of either sign wins one of the two maxima, and so is not lost.
//
// gpuact/_kernels/code_range.py generates `elements4(i)`, for elements i to i + 3.

var<workgroup> highest_bits: atomic<i32>;
var<workgroup> lowest_bits: atomic<u32>;

// The scale and the zero point that map the range onto uint8.
fn scale_and_zero_point(highest: f32, lowest: f32) -> vec2<f32> {
    let step = nearest_quotient(highest - lowest, 255.0);
    let scale = select(step, 1.0, is_zero(step));
    return vec2(scale, code_as_float(nearest_code(nearest_quotient(-lowest, scale), Int(), 0.0, 255.0)));
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    // WGSL guarantees zeroed workgroup memory, but with wgpu-native on Mesa it can hold stale
    // bytes.
    if invocation == 0u {
        atomicStore(&highest_bits, 0i);
        atomicStore(&lowest_bits, 0u);
    }
    workgroupBarrier();
    let part = params.first_workgroup + workgroup.x;
    let end = min((part + 1u) * SPAN, params.count);
    var high = vec4(0i);
    var low = vec4(SIGN_BIT);
    for (var i = part * SPAN + invocation * 4u; i < end; i += INVOCATIONS * 4u) {
        let bits = select(vec4(0u), bitcast<vec4<u32>>(elements4(i)), i + XYZW < vec4(end));
        high = max(high, bitcast<vec4<i32>>(bits));
        low = max(low, bits);
    }
    atomicMax(&highest_bits, max(max(high.x, high.y), max(high.z, high.w)));
    atomicMax(&lowest_bits, max(max(low.x, low.y), max(low.z, low.w)));
    workgroupBarrier();
    if invocation == 0u {
        var pair = vec2(bitcast<f32>(atomicLoad(&highest_bits)), from_bits(atomicLoad(&lowest_bits)));
        if LAST {
            pair = scale_and_zero_point(pair.x, pair.y);
        }
        {{ result }}_write(2u * part, pair.x);
        {{ result }}_write(2u * part + 1u, pair.y);
    }
}
