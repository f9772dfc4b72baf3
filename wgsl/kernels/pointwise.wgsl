$ include "bindings.wgsl"

struct Results {
$ for store in body.stores
    r{{ loop.index0 }}: {{ store.type }},
$ endfor
}

fn element({% for load in body.loads %}{{ load.name }}: {{ load.type }}, {% endfor %}) -> Results {
$ for step in body.steps
    {{ step }}
$ endfor
    return Results({{ body.stores | map(attribute="value") | join(", ") }});
}

// Elements i to i + 3. Every load comes before any store, so an output may overwrite an input.
fn four_elements(i: u32) {
$ for load in body.loads
    let {{ load.name }} = {{ load.reader if load.quad }}({{ load.place }});
$ endfor
$ for lane in "xyzw"
    let {{ lane }} = element({% for load in body.loads %}{{ load.reader if not load.quad }}({{ load.name }}.{{ lane }}), {% endfor %});
$ endfor
$ for store in body.stores
$   set r = "r%d" % loop.index0
$   if store.quad
    if i < {{ store.count_expression }} {
        {{ store.buffer }}_write4({{ store.place }}, vec4(x.{{ r }}, y.{{ r }}, z.{{ r }}, w.{{ r }}), {{ store.count_expression }} - i);
    }
$   else
    let {{ r }}_at = {{ store.place }};
$     for lane in "xyzw"
    if i + {{ loop.index0 }}u < {{ store.count_expression }} {
        {{ store.buffer }}_write({{ r }}_at.{{ lane }}, {{ lane }}.{{ r }});
    }
$     endfor
$   endif
$ endfor
}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let first = (params.first_group + group.x) * {{ lanes * quads * 4 }}u;
    let end = min(first + {{ lanes * quads * 4 }}u, params.count);
$ if quads == 1
    if first + lane * 4u < end {
        four_elements(first + lane * 4u);
    }
$ else
    for (var i = first + lane * 4u; i < end; i += {{ lanes * 4 }}u) {
        four_elements(i);
    }
$ endif
}
