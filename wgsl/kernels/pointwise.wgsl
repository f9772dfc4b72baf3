$ include "bindings.wgsl"

// Elements i to i + 3. Every load comes before any store, so an output may overwrite an input.
// The four take each step in turn, so that one's latency hides behind the others' work.
fn four_elements(i: u32) {
$ for load in body.loads
    let {{ load.name | replace("@", "") }} = {{ load.reader if load.quad }}({{ load.place }});
$   for lane in "xyzw"
    let {{ load.name | replace("@", lane) }} = {{ load.reader if not load.quad }}({{ load.name | replace("@", "") }}.{{ lane }});
$   endfor
$ endfor
$ for step in body.steps
$   for lane in "xyzw"
    {{ step | replace("@", lane) }}
$   endfor
$ endfor
$ for store in body.stores
$   if store.quad
    {{ "if i < " ~ store.end if loop.length > 1 }} {
        let values = vec4({% for lane in "xyzw" %}{{ store.value | replace("@", lane) }}, {% endfor %});
        {{ store.buffer }}_write4({{ store.place }}, values, {{ store.end }} - i);
    }
$   else
    {
        let at = {{ store.place }};
$     for lane in "xyzw"
        if i + {{ loop.index0 }}u < {{ store.end }} {
            {{ store.buffer }}_write(at.{{ lane }}, {{ store.value | replace("@", lane) }});
        }
$     endfor
    }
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
