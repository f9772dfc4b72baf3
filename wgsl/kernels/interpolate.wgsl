$ include "channels.wgsl"

// Samples an image with RANK spatial axes at arbitrary coordinates. Each point is a weighted sum of
// TAPS pixels along each axis: 1 for nearest, 2 for linear and 4 for cubic interpolation. A pixel
// outside the image is 0 if ZEROS, its mirror image if REFLECTS, and otherwise the nearest edge
// pixel.
//
// gpuact/_kernels/sampling.py generates `coordinate_at(i)`, by flat index into
// (items, points, RANK).

struct Tap {
    offset: u32,
    weight: f32,
    is_inside: bool,
}

// The weight of a pixel at distance d from the point. The cubic is Keys' kernel with a = -0.75.
fn weight_at(d: f32) -> f32 {
    if TAPS == 4u {
        return select(-0.75 * (((d - 5.0) * d + 8.0) * d - 4.0), (1.25 * d - 2.25) * d * d + 1.0, d <= 1.0);
    }
    return select(1.0, 1.0 - d, TAPS == 2u);
}

// Mirrors an index that lies outside the image back into it, for reflection padding.
fn reflected(index: i32, size: u32) -> u32 {
    let repeats_edge = u32(!ALIGN_CORNERS);
    let period = max(2u * (size - 1u + repeats_edge), 1u);
    let turned = select(u32(index), u32(-index) - repeats_edge, index < 0) % period;
    return select(turned, period - repeats_edge - turned, turned >= size);
}

fn tap_at(coordinate: f32, axis: u32, tap: u32) -> Tap {
    // Clamp the coordinate so that it fits in an i32.
    let bounded = clamp(coordinate, -0x1p30f, 0x1p30f);
    let whole = select(floor(bounded), round(bounded), TAPS == 1u);
    let step = i32(tap) - i32(TAPS == 4u);
    let index = i32(whole) + step;
    let size = axis_size(axis);
    var pixel = u32(clamp(index, 0, i32(size) - 1));
    if REFLECTS {
        pixel = reflected(index, size);
    }
    let weight = weight_at(abs(fenced(bounded - whole) - f32(step)));
    return Tap(pixel * axis_stride(axis), weight, !ZEROS | (u32(index) < size));
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let task = task_of(workgroup.x, invocation);
    if task.item >= params.items {
        return;
    }
    var taps: array<Tap, RANK * TAPS>;
    var is_undefined = false;
    for (var axis = 0u; axis < RANK; axis++) {
        let coordinate = coordinate_at((task.item * params.points + task.point) * RANK + axis);
        is_undefined |= is_nan(coordinate);
        for (var tap = 0u; tap < TAPS; tap++) {
            taps[axis * TAPS + tap] = tap_at(coordinate, axis, tap);
        }
    }
    let planes = planes_of(task, task.item);
    var sums = vec4(0.0);
    for (var corner = 0u; corner < ALL_TAPS; corner++) {
        var pixel = Tap(0u, 1.0, true);
        var rest = corner;
        for (var axis = 0u; axis < RANK; axis++) {
            let tap = taps[axis * TAPS + rest % TAPS];
            pixel = Tap(pixel.offset + tap.offset, pixel.weight * tap.weight, pixel.is_inside & tap.is_inside);
            rest /= TAPS;
        }
        sums += select(vec4(0.0), pixel.weight * pixels_at(planes + pixel.offset), pixel.is_inside);
    }
    finish(task, select(sums, vec4(not_a_number()), is_undefined));
}
