{# The pointwise work around a reduction or a contraction, an element at a time. #}
$ macro statements(body)
$   for load in body.loads
    let {{ load.name }} = {{ load.reader }}({{ load.place }});
$   endfor
$   for step in body.steps
    {{ step }}
$   endfor
$   for store in body.stores
    {{ store.buffer }}_write({{ store.place }}, {{ store.value }});
$   endfor
$ endmacro
$ if prologue

// Element i of the input.
fn prologue(i: u32) -> {{ type }} {
{{ statements(prologue) }}
    return {{ prologue.result }};
}
$ endif

// Takes element i of the output.
fn epilogue(i: u32, computed: {{ type }}) {
{{ statements(epilogue) }}
}
