// Code shared by the attention kernels. A "matrix" is one key head of one batch item. Its rows are
// the queries of all the query heads that share this key head, so each key is loaded once for all
// of them. A workgroup computes TILE_ROWS rows over one part of the keys. If there are several
// parts (PARTIAL), attention_merge.wgsl combines their results.
//
// The softmax is online. Each row tracks its largest score so far, and accumulates its weights and
// weighted values relative to that score. When a larger score arrives, the sums are scaled down. A
// row's "totals" are its largest score and the sum of its weights.
//
// gpuact/_kernels/attention.py generates:
// - `query_start`, `key_start`, `value_start`, `spans_start` and `mask_start` return the offset to
//   pass as `start` to the functions below.
// - `query4(start, d)`, `key4(start, key, d)` and `value4(start, key, d)` read elements d to d + 3.
// - `span_of(start)` returns the range of keys that a row attends to, as (first, end).
// - `with_mask(score, start, key)` applies the mask, if there is one.
// - `sink(matrix, row)` returns the score of the attention sink, an extra key whose value is zero.
// - `epilogue(matrix, row, column, count, values)` is as in product.wgsl.

// The initial maximum. It is finite, so that a fully masked row does not compute
// -inf - (-inf) = NaN.
const LOWEST = -3.4028234e38f;

struct Tile {
    matrix: u32,
    part: u32,
    row: u32,
    // The range of keys in this part that at least one of the tile's rows attends to.
    first: u32,
    end: u32,
}

// The last rows are scheduled first, because under a causal mask they take the longest.
fn tile_of(workgroup: u32) -> Tile {
    let number = params.first_workgroup + workgroup;
    let stack = number / params.row_tiles;
    let matrix = stack / params.parts;
    let part = stack % params.parts;
    let row = (params.row_tiles - 1u - number % params.row_tiles) * TILE_ROWS;
    let first = span_of(spans_start(matrix, row)).x;
    let end = span_of(spans_start(matrix, min(row + TILE_ROWS, params.rows) - 1u)).y;
    return Tile(matrix, part, row, max(first, part * params.part), min(end, (part + 1u) * params.part));
}

struct Row {
    query: u32,
    mask: u32,
    span: vec2<u32>,
}

// Row number `down` of the tile. A row past the end of the matrix duplicates the last row, and its
// result is not stored.
fn row_of(tile: Tile, down: u32) -> Row {
    let row = min(tile.row + down, params.rows - 1u);
    let span = span_of(spans_start(tile.matrix, row));
    return Row(query_start(tile.matrix, row), mask_start(tile.matrix, row), vec2(span.x, min(span.y, tile.end)));
}

// The score of a query and a key, from their dot product. It is -inf outside the row's span.
fn score_of(product: f32, row: Row, key: u32) -> f32 {
    var score = product * params.scale;
    if SOFT_CAP {
        score = tanh_value(score / params.soft_cap) * params.soft_cap;
    }
    return select(-infinity(), with_mask(score, row.mask, key), (key >= row.span.x) & (key < row.span.y));
}

// A row's totals before the first key. They include the sink, if there is one.
fn initial_totals(tile: Tile, down: u32) -> vec2<f32> {
    if SINKS && tile.part == 0u {
        let score = sink(tile.matrix, min(tile.row + down, params.rows - 1u));
        return vec2(max(score, LOWEST), exp_value(score - max(score, LOWEST)));
    }
    return vec2(LOWEST, 0.0);
}

// Divides four of a row's sums by the sum of its weights, and runs the epilogue. If PARTIAL, it
// stores the sums undivided instead, and appends the totals to the row.
fn finish(tile: Tile, down: u32, column: u32, sums: vec4<f32>, totals: vec2<f32>) {
    let row = tile.row + down;
    if (row >= params.rows) | (column >= VALUE_SIZE) {
        return;
    }
$ if PARTIAL
    let matrix = tile.matrix * params.parts + tile.part;
    epilogue(matrix, row, column, 4u, sums);
    if column == 0u {
        epilogue(matrix, row, VALUE_SIZE, 4u, vec4(totals, 0.0, 0.0));
    }
$ else
    epilogue(tile.matrix, row, column, 4u, select(sums / totals.y, vec4(0.0), is_zero(totals.y)));
$ endif
}
