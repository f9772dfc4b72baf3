{# The outer template of every shader: the generated declarations, then the kernel's own file.
   A kernel's module in gpuact/_kernels supplies the upper-case constants and the fields of `params`
   that its file uses. `result`, in the kernels that have it, is the name of the output buffer. #}
$ if SUBGROUPS is defined and SUBGROUPS
// wgpu rejects the directive below. Dawn requires it, so uncomment it to run this shader there.
// enable subgroups;

$ endif
$ if uses_f16
enable f16;

$ endif
$ for name, value in constants
const {{ name }} = {{ value }};
$ endfor

// Sizes, strides and scalars. They are uniforms, so that a new size compiles no new shader.
struct Params {
$ for name, type in fields
    {{ name }}: {{ type }},
$ endfor
    // The strides of views. Each view has a header row (offset, number of inner axes, outermost
    // stride), followed by one row for each inner axis, innermost first.
    layouts: array<vec4<u32>, LAYOUT_ROWS>,
}

@group(0) @binding(0) var<uniform> params: Params;

// Maps four flat indices to offsets, through the view whose header is in row `first`.
fn offsets_of(indices: vec4<u32>, first: u32) -> vec4<u32> {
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

// One step of mapping a flat index to an offset, for the axis in `params.layouts[row]`. It divides
// the index (x) by the axis's size, and adds the remainder times the axis's stride to the offset
// (y).
fn peel_axis(index_and_offset: vec2<u32>, row: u32) -> vec2<u32> {
    let axis = params.layouts[row];
    let outer = over_axis(vec4(index_and_offset.x), axis).x;
    return vec2(outer, index_and_offset.y + (index_and_offset.x - outer * axis.x) * axis.y);
}
$ for rank in ranks

// Maps one flat index to an offset. It is unrolled, because kernels call it inside their own loops.
fn offset_of{{ rank }}(index: u32, first: u32) -> u32 {
    var walk = vec2(index, params.layouts[first].x);
$   for row in range(1, rank)
    walk = peel_axis(walk, first + {{ row }}u);
$   endfor
    return walk.y + walk.x * params.layouts[first].z;
}
$ endfor

$ include "buffers.wgsl"
$ for function in functions

{{ function.text }}
$ endfor

$ include kernel
