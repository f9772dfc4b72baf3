$ include "regions.wgsl"

// RoiAlign: each bin has a regular grid of samples, each interpolated from the four nearest pixels.

struct Bin {
    start: vec2<f32>,
    // The distance from one sample to the next.
    step: vec2<f32>,
    // How many leading samples are skipped because they lie outside the image.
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
        // The number of samples grows with the region, which may be far larger than the image.
        // Samples outside the image are 0, so skip all but one on each side, which keeps a 0 in the
        // maximum. A bin with more than one sample has a step of at least 0.5.
        let spacing = max(step, vec2(0.5));
        first = max(min(floor((-1.0 - corner) / spacing) - 1.0, grid - 1.0), first);
        end = min(max(ceil((image_size() - corner) / spacing) + 1.0, first + 1.0), grid);
    }
    let divisor = select(max(grid.x * grid.y, 1.0), 1.0, MAXIMUM);
    return Bin(corner, step, first, vec2<u32>(min(end - first, vec2(0x1p30f))), divisor);
}

// One bilinear sample. In max mode, ONNX takes the maximum of the four weighted pixels, not their
// sum.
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
