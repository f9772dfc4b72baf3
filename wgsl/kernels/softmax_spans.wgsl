$ include "rows.wgsl"

$ include "softmax_passes.wgsl"

// For each span of a long row: its maximum, and the two sums of its powers. softmax.wgsl merges them.
fn process_row(part: RowPart) {
    let largest = reduce_row(part, MAXIMUM, 0.0).x;
    let powers = reduce_row(part, POWERS, largest);
    if leads_row(part) {
        epilogue(3u * part.output, largest);
        epilogue(3u * part.output + 1u, powers.x);
        epilogue(3u * part.output + 2u, powers.y);
    }
}
