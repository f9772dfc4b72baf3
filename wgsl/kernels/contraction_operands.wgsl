{# How a GPU's kernels load the two sides: four elements at once, along whichever of a side's axes
   is closer in memory. A line is a row of the left side, or a column of the right one. #}
$ for name, operand in (("a", a), ("b", b)) if not (conv and name == "b")
fn {{ name }}_depth_place(i: u32) -> u32 {
    return {{ operand.depth_place }};
}

// Past the depth, this gives zeros. Past the last line it gives whatever is there.
fn {{ name }}_four(start: u32, line: u32, k: u32) -> vec4<f32> {
$   if operand.along_depth
    let at = start + line * {{ operand.outer_stride }};
$     if operand.quad
    let values = {{ operand.buffer }}_read4(at + k);
$     else
    let values = {{ operand.buffer }}_gather(at + vec4({% for j in range(4) %}{{ name }}_depth_place(k + {{ j }}u), {% endfor %}));
$     endif
    return select(vec4(0.0), values, k + QUAD < vec4(params.depth));
$   else
    let at = start + {{ name }}_depth_place(k);
$     if operand.quad
    let values = {{ operand.buffer }}_read4(at + line);
$     else
    let values = {{ operand.buffer }}_gather(at + (line + QUAD) * {{ operand.outer_stride }});
$     endif
    return select(vec4(0.0), values, k < params.depth);
$   endif
}

$ endfor
