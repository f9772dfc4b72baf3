// For kernels that read an image, (N, C, …), and give (items, C, points). An invocation takes one
// point of four channels, which share its offsets and weights. Neighbours take neighbouring points.
//
// Generated: `image_read(offset)`, and `epilogue(i, value)`, which takes a result by flat index.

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

// Where the task's four planes of an image start. Past the last channel, that one is read again.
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
