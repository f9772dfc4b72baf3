{# The pointwise work around a reduction or a contraction. In the text of a body, `@` stands for
   the element that a name belongs to. #}
$ macro compute(body, lanes)
$   for load in body.loads
$     if load.quad
    let {{ load.name | replace("@", "") }} = {{ load.reader }}({{ load.place | replace("@", "x") }});
$     endif
$     for lane in lanes
$       if load.quad
    let {{ load.name | replace("@", lane) }} = {{ load.name | replace("@", "") }}.{{ lane }};
$       else
    let {{ load.name | replace("@", lane) }} = {{ load.reader }}({{ load.place | replace("@", lane) }});
$       endif
$     endfor
$   endfor
$   for step in body.steps
$     for lane in lanes
    {{ step | replace("@", lane) }}
$     endfor
$   endfor
$ endmacro

$ macro store(body, lane)
$   for store in body.stores if not store.quad
    {{ store.buffer }}_write({{ store.place | replace("@", lane) }}, {{ store.value | replace("@", lane) }});
$   endfor
$ endmacro

$ if prologue is defined
// Element i of the input.
fn prologue(i: u32) -> {{ type }} {
{{ compute(prologue, [""]) }}{{ store(prologue, "") }}    return {{ prologue.result | replace("@", "") }};
}

// Takes element i of the output.
fn epilogue(i: u32, computed: {{ type }}) {
{{ compute(epilogue, [""]) }}{{ store(epilogue, "") }}}
$ else
// Takes up to four neighbours in a row of the output, which is a stack of matrices.
fn epilogue(matrix: u32, row: u32, column: u32, count: u32, computed: vec4<f32>) {
$   for lane in "xyzw"
    let column{{ lane }} = column + {{ loop.index0 }}u;
    let i{{ lane }} = (matrix * params.rows + row) * params.columns + column{{ lane }};
    let computed{{ lane }} = computed.{{ lane }};
$   endfor
{{ compute(epilogue, "xyzw") }}
$   for whole in epilogue.stores if whole.quad
    {{ whole.buffer }}_write4({{ whole.place | replace("@", "x") }}, vec4({% for lane in "xyzw" %}{{ whole.value | replace("@", lane) }}, {% endfor %}), 4u);
$   endfor
$   for lane in "xyzw" if epilogue.stores | rejectattr("quad") | list
    if count > {{ loop.index0 }}u {
{{ store(epilogue, lane) | indent(4, first=true) }}    }
$   endfor
}
$ endif
