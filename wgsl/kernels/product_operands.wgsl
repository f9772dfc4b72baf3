{# The accessors of a product's operands. A "line" is a row of `a` or a column of `b`. #}
// One matrix of an operand's stack: its index, and the offset of its first element.
struct Matrix {
    number: u32,
    start: u32,
}

// A row of `a` or a column of `b`. Kernels build this before their loop, because few compilers
// would hoist the offset arithmetic themselves.
struct Line {
    matrix: Matrix,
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

// Applies the zero point and the scale to four stored elements, which belong to `lines`.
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
$   if not side.is_image
alias {{ side.name | upper }}Line = Line;

fn {{ side.name }}_line(matrix: Matrix, number: u32) -> Line {
    return Line(matrix, number, matrix.start + number * {{ side.name }}_line_stride());
}

// Loads four elements, starting at depth k of `line` and stepping along the {{ side.runs_along or "lines" }}.
fn {{ side.name }}_four(line: Line, k: u32) -> Element4 {
$     if side.vec4
    let four = {{ side.buffer }}_read4(line.start + {{ side.name }}_depth_offset(k));
    let stored = Element4({% for c in "xyzw" %}{{ side.widen }}(four.{{ c }}), {% endfor %});
$     elif side.runs_along == "depth"
    let stored = {{ side.name }}_gather(line.start + vec4({% for j in range(4) %}{{ side.name }}_depth_offset(k + {{ j }}u), {% endfor %}));
$     else
    let stored = {{ side.name }}_gather(line.start + {{ side.name }}_depth_offset(k) + XYZW * {{ side.name }}_line_stride());
$     endif
    return {{ side.name }}_decoded4(stored, line.matrix, line.number + {{ "vec4(0u)" if side.runs_along == "depth" else "XYZW" }});
}

$     if loads is defined
fn {{ side.name }}_fetch(line: Line, k: u32) -> Fetched {
    return Fetched({{ side.name }}_four(line, k), vec4(true));
}

$     endif
$   endif
$ endfor
