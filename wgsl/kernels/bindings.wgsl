{# What every kernel starts with: its parameters, its buffers, and how to find a place in one. #}
struct Params {
$ for name, type in fields
    {{ name }}: {{ type }},
$ endfor
    // A layout is a header (offset, inner axes, outermost stride), then its inner axes.
    layouts: array<vec4<u32>, {{ layout_rows }}>,
}

@group(0) @binding(0) var<uniform> params: Params;

// Where four flat indices lie, under a layout of any rank.
fn places(indices: vec4<u32>, first: u32) -> vec4<u32> {
    let header = params.layouts[first];
    var rest = indices;
    var found = vec4(header.x);
    for (var row = 1u; row <= header.y; row++) {
        let axis = params.layouts[first + row];
        let outer = over_axis(rest, axis);
        found += (rest - outer * axis.x) * axis.y;
        rest = outer;
    }
    return found + rest * header.z;
}
$ for rank in ranks

fn place{{ rank }}(index: u32, first: u32) -> u32 {
    let rest0 = index;
$   for row in range(1, rank)
    let axis{{ row }} = params.layouts[first + {{ row }}u];
    let rest{{ row }} = over_axis(vec4(rest{{ row - 1 }}), axis{{ row }}).x;
$   endfor
    return params.layouts[first].x + rest{{ rank - 1 }} * params.layouts[first].z
$   for row in range(1, rank)
        + (rest{{ row - 1 }} - rest{{ row }} * axis{{ row }}.x) * axis{{ row }}.y
$   endfor
    ;
}
$ endfor

{# A buffer past the binding limit is bound as several windows. A read takes a unit from each and
   keeps one: a read out of bounds is harmless and cheap, and a branch for each read can cost a
   driver's compiler minutes. A write out of bounds may land anywhere, so it does branch. #}
$ macro read_unit(b)
    let unit = (at - params.{{ b.name }}_first) / {{ b.per_unit }}u;
$   set load = "atomicLoad(&%s)" if b.unit == "atomic<u32>" else "%s"
    var bits = {{ load % (b.name ~ "_0[unit]") }};
$   for window in range(1, b.windows)
$     set first = window * b.window_units
    bits = select(bits, {{ load % ("%s_%d[unit - %du]" % (b.name, window, first)) }}, unit >= {{ first }}u);
$   endfor
$ endmacro

$ macro on_unit(b)
    let unit = (at - params.{{ b.name }}_first) / {{ b.per_unit }}u;
$   for window in range(b.windows)
    {{ "if unit / %du == %du " % (b.window_units, window) if b.windows > 1 }}{
{{ caller("%s_%d[unit - %du]" % (b.name, window, window * b.window_units)) | indent(4, first=true) }}    }
$   endfor
$ endmacro

$ for b in buffers
$   for window in range(b.windows)
@group(0) @binding({{ b.binding + window }}) var<storage, {{ "read_write" if b.writable else "read" }}> {{ b.name }}_{{ window }}: array<{{ b.unit }}>;
$   endfor
$   if b.quad
fn {{ b.name }}_read4(at: u32) -> vec4<f32> {
{{ read_unit(b) }}    return {{ "unpack_halves(bits)" if b.format == "half" else "bits" }};
}
$     if b.writable
// Elements from `count` on belong to someone else, and keep their bits.
fn {{ b.name }}_write4(at: u32, values: vec4<f32>, count: u32) {
$       call(target) on_unit(b)
    var bits = {{ "pack_halves(values)" if b.format == "half" else "values" }};
    if count < 4u {
        bits = first_{{ "halves" if b.format == "half" else "floats" }}(bits, {{ target }}, count);
    }
    {{ target }} = bits;
$       endcall
}
$     endif
$   else
fn {{ b.name }}_read(at: u32) -> {{ "f32" if b.format in ("float", "half") else "Int" }} {
{{ read_unit(b) }}    return {{ {"half": "half_to_float(bits >> (at % 2u * 16u))", "word": "int_from_word(bits)"}.get(b.format, "bits") }};
}
$     if b.writable
fn {{ b.name }}_write(at: u32, value: {{ "f32" if b.format in ("float", "half") else "Int" }}) {
$       call(target) on_unit(b)
$         if b.format == "half"
    // The other half of the word may be another invocation's.
    atomicAnd(&{{ target }}, ~(0xffffu << (at % 2u * 16u)));
    atomicOr(&{{ target }}, float_to_half(value) << (at % 2u * 16u));
$         else
    {{ target }} = value{{ ".x" if b.format == "word" }};
$         endif
$       endcall
}
$     endif
$     if b.format in ("float", "half")
fn {{ b.name }}_gather(at: vec4<u32>) -> vec4<f32> {
    return vec4({{ b.name }}_read(at.x), {{ b.name }}_read(at.y), {{ b.name }}_read(at.z), {{ b.name }}_read(at.w));
}
$     endif
$   endif

$ endfor
