// Helpers for packed weights, whose quantised integers share words and whose rows are interleaved
// in panels. gpuact/_ops/packed.py describes the layout.

const PANEL = 32u;

// The `width` bits of a word from bit `first` up, as a float.
fn bit_field(word: Int, first: Int, width: Int) -> f32 {
    return f32(i32((word.x >> first.x) & ((1u << width.x) - 1u)));
}

// The low `width` bits of a code, moved up to bit `first`.
fn as_bit_field(code: Int, first: Int, width: Int) -> Int {
    return Int((code.x & ((1u << width.x) - 1u)) << first.x, 0u);
}

// The offset of a row's first element, where each panel has `panel_size` elements. A row outside
// [0, rows) gets an offset of at least 2^32, which is out of range for any array.
fn row_in_panels(row: Int, panel_size: Int, rows: Int) -> Int {
    let is_inside = (row.y == 0u) & (row.x < rows.x);
    return Int(row.x / PANEL * panel_size.x + row.x % PANEL, select(1u, 0u, is_inside));
}
