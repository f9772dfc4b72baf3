{# Declares each buffer and its accessors, whose offsets count elements. A "unit" is one item of
   the WGSL array. A buffer past the binding limit has several ranges, each with a binding. #}
$ for b in buffers
$   for part in b.ranges
@group(0) @binding({{ part.binding }}) var<storage, {{ b.access }}> {{ part.name }}: array<{{ b.declared_unit }}>;
$   endfor

fn {{ b.name }}_unit(unit: u32) -> {{ b.unit }} {
    var bits = {{ b.load(b.ranges[0]) }};
$   for part in b.ranges[1:]
    // Read every range and select one. An out-of-bounds read is harmless, whereas a branch here can
    // make the shader take minutes to compile.
    bits = select(bits, {{ b.load(part) }}, unit >= {{ part.first }}u);
$   endfor
    return bits;
}

$   if b.vec4
// Reads the vec4 at offset `base + step`; both must be multiples of four. They are separate so that
// a loop that changes only `step` divides `base` just once.
fn {{ b.name }}_read4_from(base: u32, step: u32) -> {{ b.format.register4 }} {
    let unit = (base + params.{{ b.name }}_start) / 4u + u32(i32(step) >> 2u);
    let bits = unpack{{ b.format.bits }}({{ b.name }}_unit(unit));
    return {{ b.format.register4 }}({% for c in "xyzw" %}{{ b.format.load }}(bits.{{ c }}), {% endfor %});
}

fn {{ b.name }}_read4(offset: u32) -> {{ b.format.register4 }} {
    return {{ b.name }}_read4_from(offset, 0u);
}
$   else
fn {{ b.name }}_read(offset: u32) -> {{ b.format.register }} {
    let index = offset + params.{{ b.name }}_start;
    let bits = {{ b.name }}_unit(index / {{ b.per_unit }}u);
    return {{ b.format.load }}(bits{% if b.per_unit > 1 %} >> shift_in_word(index, {{ b.format.bits }}u){% endif %});
}
$   endif

$   if b.written and b.vec4
// Writes the first `count` of the four values. The other elements keep their contents.
fn {{ b.name }}_write4(offset: u32, values: {{ b.format.register4 }}, count: u32) {
    let unit = (offset + params.{{ b.name }}_start) / 4u;
    var bits = vec4({% for c in "xyzw" %}{{ b.format.store }}(values.{{ c }}), {% endfor %});
    if count < 4u {
        bits = select(unpack{{ b.format.bits }}({{ b.name }}_unit(unit)), bits, XYZW < vec4(count));
    }
$     for part in b.ranges
    {{ part.guard }}{
        {{ part.item }} = pack{{ b.format.bits }}(bits);
    }
$     endfor
}
$   elif b.written
fn {{ b.name }}_write(offset: u32, value: {{ b.format.register }}) {
    let index = offset + params.{{ b.name }}_start;
    let unit = index / {{ b.per_unit }}u;
    let bits = {{ b.format.store }}(value);
$     for part in b.ranges
    {{ part.guard }}{
$       if b.keeps_maximum
        atomicMax(&{{ part.item }}, bits);
$       elif b.per_unit > 1
        // Other invocations may be writing the rest of this word, so change only this element's
        // bits.
        let shift = shift_in_word(index, {{ b.format.bits }}u);
        atomicAnd(&{{ part.item }}, ~({{ 2 ** b.format.bits - 1 }}u << shift));
        atomicOr(&{{ part.item }}, bits << shift);
$       else
        {{ part.item }} = bits;
$       endif
    }
$     endfor
}
$   endif

$ endfor
