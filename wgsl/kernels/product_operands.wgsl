{# The accessors of a product's two sides. A line is a row of `a`, or a column of `b`. #}
$ for side in operands
fn {{ side.name }}_start(matrix: u32) -> u32 {
    return {{ side.start }};
}

fn {{ side.name }}_line_stride() -> u32 {
    return {{ side.line_stride }};
}

fn {{ side.name }}_depth_offset(k: u32) -> u32 {
    return {{ side.depth_offset }};
}

$   if not side.vec4
fn {{ side.name }}_read(offset: u32) -> Element {
    return {{ side.buffer }}_read(offset){{ side.times_scale }};
}

fn {{ side.name }}_gather(offsets: vec4<u32>) -> Element4 {
    return Element4({% for c in "xyzw" %}{{ side.name }}_read(offsets.{{ c }}), {% endfor %});
}

$   endif
$   if side.runs_along
// Four elements along the {{ side.runs_along }}, which are the closer ones in memory.
fn {{ side.name }}_within(line_start: u32, k: u32) -> vec4<f32> {
$     if side.vec4
    return {{ side.buffer }}_read4(line_start + {{ side.name }}_depth_offset(k)){{ side.times_scale }};
$     elif side.runs_along == "depth"
    return {{ side.name }}_gather(line_start + vec4({% for j in range(4) %}{{ side.name }}_depth_offset(k + {{ j }}u), {% endfor %}));
$     else
    return {{ side.name }}_gather(line_start + {{ side.name }}_depth_offset(k) + XYZW * {{ side.name }}_line_stride());
$     endif
}

// The same, with zeros past the depth. Past the last line they are whatever is there.
fn {{ side.name }}_load4(start: u32, line: u32, k: u32) -> vec4<f32> {
    let values = {{ side.name }}_within(start + line * {{ side.name }}_line_stride(), k);
    return select(vec4(0.0), values, k + {{ "XYZW" if side.runs_along == "depth" else "vec4(0u)" }} < vec4(params.depth));
}

$   endif
$ endfor
