$ include "rows.wgsl"

// The sum, product, maximum or minimum of each row.
//
// Generated: `identity()`, the result for no elements, and `reduce_pair(a, b)`.

alias Total = Element;
const PASSES = 1u;

fn empty_total(pass_number: u32) -> Total {
    return identity();
}

fn term_of(pass_number: u32, x: Element, known: f32) -> Total {
    return x;
}

fn combine(pass_number: u32, a: Total, b: Total) -> Total {
    return reduce_pair(a, b);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let part = row_part(workgroup.x, invocation);
    let result = reduce_row(part, 0u, 0.0);
    if (invocation % PER_ROW == 0u) & (part.output < params.outputs) {
        epilogue(part.output, result);
    }
}
