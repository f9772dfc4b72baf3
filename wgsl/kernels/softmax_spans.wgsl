$ include "rows.wgsl"

$ include "softmax_passes.wgsl"

// The first kernel of a softmax over long rows, which are cut into spans. It writes three numbers
// for each span: its maximum and the two sums of the POWERS pass. softmax.wgsl combines them.
fn process_row(part: RowPart) {
    let largest = reduce_row(part, MAXIMUM, 0.0).x;
    let powers = reduce_row(part, POWERS, largest);
    if leads_row(part) {
        epilogue(3u * part.output, largest);
        epilogue(3u * part.output + 1u, powers.x);
        epilogue(3u * part.output + 2u, powers.y);
    }
}
