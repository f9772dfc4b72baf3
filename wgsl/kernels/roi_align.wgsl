$ include "regions.wgsl"

// RoiAlign: a bin has an even grid of samples, each from the four pixels around it.

struct Bin {
    start: vec2<f32>,
    // From one sample to the next.
    step: vec2<f32>,
    // The samples before the first that is taken.
    skipped: vec2<f32>,
    counts: vec2<u32>,
    divisor: f32,
}

fn bin_of(start: vec2<f32>, extent: vec2<f32>, index: vec2<f32>) -> Bin {
    let grid = select(vec2(f32(params.samples)), max(ceil(extent), vec2(0.0)), params.samples == 0u);
    let corner = start + index * extent;
    let step = extent / max(grid, vec2(1.0));
    var first = vec2(0.0);
    var end = grid;
    if params.samples == 0u {
        // Samples outside the image are 0, and a region may be of any size. So all but one at each
        // side are skipped. Where there are several, the step is at least a half.
        let spacing = max(step, vec2(0.5));
        first = max(min(floor((-1.0 - corner) / spacing) - 1.0, grid - 1.0), first);
        end = min(max(ceil((image_size() - corner) / spacing) + 1.0, first + 1.0), grid);
    }
    let divisor = select(max(grid.x * grid.y, 1.0), 1.0, MAXIMUM);
    return Bin(corner, step, first, vec2<u32>(min(end - first, vec2(0x1p30f))), divisor);
}

// As ONNX defines it, the maximum is over the four weighted pixels, and not over their sum.
fn sample(planes: vec4<u32>, bin: Bin, which: vec2<u32>) -> vec4<f32> {
    let at = bin.start + (bin.skipped + vec2<f32>(which) + 0.5) * bin.step;
    let last = image_size() - 1.0;
    let inside = clamp(at, vec2(0.0), last);
    let low = vec2<u32>(inside);
    let high = min(low + 1u, vec2<u32>(last));
    let far = inside - floor(inside);
    let near = 1.0 - far;
    let top = combine(
        near.y * near.x * pixels_at(planes + pixel_offset(low.x, low.y)),
        near.y * far.x * pixels_at(planes + pixel_offset(high.x, low.y)),
    );
    let bottom = combine(
        far.y * near.x * pixels_at(planes + pixel_offset(low.x, high.y)),
        far.y * far.x * pixels_at(planes + pixel_offset(high.x, high.y)),
    );
    return select(combine(top, bottom), vec4(0.0), any(at < vec2(-1.0)) | any(at > image_size()));
}
