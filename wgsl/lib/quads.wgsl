// Four elements at a time.

fn unpack_halves(words: vec2<u32>) -> vec4<f32> {
    return vec4(
        half_to_float(words.x),
        half_to_float(words.x >> 16u),
        half_to_float(words.y),
        half_to_float(words.y >> 16u),
    );
}

fn pack_halves(values: vec4<f32>) -> vec2<u32> {
    return vec2(
        float_to_half(values.x) | (float_to_half(values.y) << 16u),
        float_to_half(values.z) | (float_to_half(values.w) << 16u),
    );
}

// The first `count` elements of `fresh`, then the rest of `old`.
fn first_floats(fresh: vec4<f32>, old: vec4<f32>, count: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(select(bitcast<vec4<u32>>(old), bitcast<vec4<u32>>(fresh), QUAD < vec4(count)));
}

fn first_halves(fresh: vec2<u32>, old: vec2<u32>, count: u32) -> vec2<u32> {
    let masks = select(vec4(0u), vec4(0xffffu, 0xffff0000u, 0xffffu, 0xffff0000u), QUAD < vec4(count));
    let mask = masks.xz | masks.yw;
    return (fresh & mask) | (old & ~mask);
}

// sums + b * a, as one chain of fused steps: `a` runs along the depth, and so do b's columns.
fn add_products(sums: vec4<f32>, a: vec4<f32>, b: mat4x4<f32>) -> vec4<f32> {
    return fma(vec4(a.w), b[3], fma(vec4(a.z), b[2], fma(vec4(a.y), b[1], fma(vec4(a.x), b[0], sums))));
}
