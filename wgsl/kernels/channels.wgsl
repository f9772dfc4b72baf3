// Code shared by the kernels that sample an image of shape (N, C, …) into a result of shape
// (items, C, points). Each invocation computes one point for four channels, which share the point's
// offsets and interpolation weights. Adjacent invocations compute adjacent points.
//
// gpuact/_kernels/sampling.py generates `image_read(offset)`, and `epilogue(i, value)` for the
// result at flat index i.

struct Task {
    item: u32,
    channel: u32,
    point: u32,
}

fn task_of(workgroup: u32, invocation: u32) -> Task {
    let number = (params.first_workgroup + workgroup) * INVOCATIONS + invocation;
    let plane = over_axis(vec4(number), params.layouts[POINTS_AXIS]).x;
    let sets = params.layouts[SETS_AXIS];
    let item = over_axis(vec4(plane), sets).x;
    return Task(item, (plane - item * sets.x) * 4u, number - plane * params.points);
}

fn axis_size(axis: u32) -> u32 {
    return params.layouts[FIRST_AXIS + axis].x;
}

fn axis_stride(axis: u32) -> u32 {
    return params.layouts[FIRST_AXIS + axis].y;
}

// The offsets of the task's four channels in an image. Channels past the end repeat the last one.
fn planes_of(task: Task, image: u32) -> vec4<u32> {
    let channels = min(task.channel + XYZW, vec4(params.channels - 1u));
    return params.image_start + image * params.image_item + channels * params.image_channel;
}

fn pixels_at(offsets: vec4<u32>) -> vec4<f32> {
    return vec4(image_read(offsets.x), image_read(offsets.y), image_read(offsets.z), image_read(offsets.w));
}

fn finish(task: Task, results: vec4<f32>) {
    let first = (task.item * params.channels + task.channel) * params.points + task.point;
    var rest = results;
    for (var n = 0u; n < min(params.channels - task.channel, 4u); n++) {
        epilogue(first + n * params.points, rest.x);
        rest = rest.yzwx;
    }
}
