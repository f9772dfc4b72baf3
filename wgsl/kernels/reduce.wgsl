$ include "rows.wgsl"

// The sum, product, maximum or minimum of each row.
//
// gpuact/_kernels/rows.py generates `identity()`, the result for no elements, `reduce_pair(a, b)`
// and `combine_subgroup`.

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

fn process_row(part: RowPart) {
    let result = reduce_row(part, 0u, 0.0);
    if leads_row(part) {
        epilogue(part.output, result);
    }
}
