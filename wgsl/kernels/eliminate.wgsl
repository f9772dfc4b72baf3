// One step of Gaussian elimination, for determinants. It turns a square matrix of order
// `params.size` + 1 into a matrix of order `params.size` with the same determinant. Each invocation
// writes one column. Every invocation finds the pivot itself, so no barrier is needed.
//
// gpuact/_kernels/determinant.py generates `element(matrix, row, column)`.

// The row with the largest magnitude in column 0. NaN counts as largest, so that it reaches the
// result.
fn find_pivot_row(matrix: u32) -> u32 {
    var best = 0u;
    var largest = 0u;
    for (var row = 0u; row <= params.size; row++) {
        let size = magnitude_bits(element(matrix, row, 0u));
        best = select(best, row, size > largest);
        largest = max(largest, size);
    }
    return best;
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    let matrix = number / params.size;
    let column = number % params.size + 1u;
    if matrix >= params.matrices {
        return;
    }
    let pivot_row = find_pivot_row(matrix);
    let pivot = element(matrix, pivot_row, 0u);
    let in_pivot_row = element(matrix, pivot_row, column);
    // Multiplying the last column by the pivot, negated if rows were swapped, preserves the
    // determinant.
    let scale = select(1.0, select(-pivot, pivot, pivot_row == 0u), column == params.size);
    // If the pivot is zero, the whole column is zero, and there is nothing to eliminate.
    let divisor = select(pivot, 1.0, is_below_normal(pivot));
    for (var row = 1u; row <= params.size; row++) {
        let source = select(row, 0u, row == pivot_row);
        // With a correctly rounded quotient, a duplicate row cancels exactly and the determinant is
        // 0.
        let factor = nearest_quotient(element(matrix, source, 0u), divisor);
        let rest = element(matrix, source, column) - factor * in_pivot_row;
        {{ result }}_write((matrix * params.size + row - 1u) * params.size + column - 1u, rest * scale);
    }
}
