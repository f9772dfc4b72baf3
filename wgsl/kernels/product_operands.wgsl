{# The accessors of a product's two sides. A line is a row of `a`, or a column of `b`. #}
// One matrix of a side's stack, and the offset of its first element.
struct Matrix {
    number: u32,
    start: u32,
}

$ for side in operands
fn {{ side.name }}_matrix(number: u32) -> Matrix {
    return Matrix(number, {{ side.start }});
}

fn {{ side.name }}_line_stride() -> u32 {
    return {{ side.line_stride }};
}

fn {{ side.name }}_depth_offset(k: u32) -> u32 {
    return {{ side.depth_offset }};
}

// What four stored elements of those lines stand for.
fn {{ side.name }}_decoded4(stored: Element4, matrix: Matrix, lines: vec4<u32>) -> Element4 {
    return Element4({% for c in "xyzw" %}{{ side.name }}_decoded(stored.{{ c }}, matrix.number, lines.{{ c }}), {% endfor %});
}

$   if not side.vec4
fn {{ side.name }}_read(offset: u32) -> Element {
    return {{ side.widen }}({{ side.buffer }}_read(offset));
}

fn {{ side.name }}_gather(offsets: vec4<u32>) -> Element4 {
    return Element4({% for c in "xyzw" %}{{ side.name }}_read(offsets.{{ c }}), {% endfor %});
}

$   endif
// Four elements along the {{ side.runs_along or "lines" }}.
fn {{ side.name }}_within(matrix: Matrix, line: u32, k: u32) -> Element4 {
    let line_start = matrix.start + line * {{ side.name }}_line_stride();
$   if side.vec4
    let four = {{ side.buffer }}_read4(line_start + {{ side.name }}_depth_offset(k));
    let stored = Element4({% for c in "xyzw" %}{{ side.widen }}(four.{{ c }}), {% endfor %});
$   elif side.runs_along == "depth"
    let stored = {{ side.name }}_gather(line_start + vec4({% for j in range(4) %}{{ side.name }}_depth_offset(k + {{ j }}u), {% endfor %}));
$   else
    let stored = {{ side.name }}_gather(line_start + {{ side.name }}_depth_offset(k) + XYZW * {{ side.name }}_line_stride());
$   endif
    return {{ side.name }}_decoded4(stored, matrix, line + {{ "vec4(0u)" if side.runs_along == "depth" else "XYZW" }});
}

$   if side.runs_along
// The same, with zeros past the depth. Past the last line they are whatever is there.
fn {{ side.name }}_load4(matrix: Matrix, line: u32, k: u32) -> vec4<f32> {
    let values = {{ side.name }}_within(matrix, line, k);
    return select(vec4(0.0), values, k + {{ "XYZW" if side.runs_along == "depth" else "vec4(0u)" }} < vec4(params.depth));
}

$   endif
$ endfor
