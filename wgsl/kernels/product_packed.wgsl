// Loads the right operand of a product from a packed weight, which holds floats or quantised
// integers ("codes") of BITS bits. A column of the product is a row of the weight. The columns are
// interleaved in memory, in "panels" of PANEL columns each; gpuact/_ops/packed.py describes the
// layout.
//
// gpuact/_kernels/operands.py generates `columns_in_matrix()`, and either `floats4` or all of
// `codes4`, `scales4` and `zero_points4`. Each of those four reads one packed array at an offset,
// for four adjacent columns.

// The matrices of a stack are stored side by side, so a matrix's `start` is its first column.
fn b_matrix(number: u32) -> Matrix {
    return Matrix(number, number * columns_in_matrix());
}

alias BLine = u32;

fn b_line(b: Matrix, column: u32) -> BLine {
    return b.start + column;
}

fn b_fetch(column: BLine, k: u32) -> Fetched {
    return Fetched(b_four(column, k), vec4(true));
}

// The offset of item `index` of a column, in a packed array with `length` items per column.
fn in_panels(column: u32, length: u32, index: u32) -> u32 {
    return (column / PANEL * length + index) * PANEL + column % PANEL;
}

$ if BITS
const PER_WORD = 32u / BITS;
const CODE_MASK = (1u << BITS) - 1u;

// The words of four columns, shifted so that the codes at depth k are in the lowest bits.
fn words_at(column: u32, k: u32) -> vec4<u32> {
    return codes4(in_panels(column, params.depth / PER_WORD, k / PER_WORD)) >> vec4(k % PER_WORD * BITS);
}

// The offset of the scale and of the zero point that apply to a column at depth k.
fn block_at(column: u32, k: u32) -> u32 {
    return in_panels(column, params.depth / BLOCK_SIZE, k / BLOCK_SIZE);
}

// Converts the masked bits to floats. It goes through i32, because some processors have no
// instruction that converts a u32.
fn masked(words: vec4<u32>, mask: u32) -> vec4<f32> {
    return vec4<f32>(vec4<i32>(words & vec4(mask)));
}

// Four columns at one depth.
fn b_four(column: u32, k: u32) -> vec4<f32> {
    let block = block_at(column, k);
    return (masked(words_at(column, k), CODE_MASK) - zero_points4(block)) * scales4(block);
}

// Four columns at depths k to k + 3, where k is a multiple of four.
fn b_rows(column: u32, k: u32) -> mat4x4<f32> {
    let words = words_at(column, k);
    let zero_points = zero_points4(block_at(column, k));
    let scales = scales4(block_at(column, k));
    return mat4x4(
        (masked(words, CODE_MASK) - zero_points) * scales,
        (masked(words >> vec4(BITS), CODE_MASK) - zero_points) * scales,
        (masked(words >> vec4(2u * BITS), CODE_MASK) - zero_points) * scales,
        (masked(words >> vec4(3u * BITS), CODE_MASK) - zero_points) * scales,
    );
}
$ else
// Four columns at one depth.
fn b_four(column: u32, k: u32) -> vec4<f32> {
    return floats4(in_panels(column, params.depth, k));
}

// Four columns at depths k to k + 3.
fn b_rows(column: u32, k: u32) -> mat4x4<f32> {
    let at = in_panels(column, params.depth, k);
    return mat4x4(floats4(at), floats4(at + PANEL), floats4(at + 2u * PANEL), floats4(at + 3u * PANEL));
}
$ endif
