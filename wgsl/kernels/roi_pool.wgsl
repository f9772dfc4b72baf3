$ include "regions.wgsl"

// RoIPool: each bin takes the maximum of all the pixels that it touches.

struct Bin {
    first: vec2<u32>,
    counts: vec2<u32>,
    divisor: f32,
}

fn bin_of(start: vec2<f32>, extent: vec2<f32>, index: vec2<f32>) -> Bin {
    let ends = vec4(floor(index * extent), ceil((index + 1.0) * extent)) + start.xyxy;
    let inside = vec4<u32>(clamp(ends, vec4(0.0), image_size().xyxy));
    return Bin(inside.xy, inside.zw - inside.xy, 1.0);
}

fn sample(planes: vec4<u32>, bin: Bin, which: vec2<u32>) -> vec4<f32> {
    return pixels_at(planes + pixel_offset(bin.first.x + which.x, bin.first.y + which.y));
}
