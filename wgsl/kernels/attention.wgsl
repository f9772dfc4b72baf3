// What the attention kernels share. A matrix is one head of keys in one item of the batch. Its rows
// are the queries of all the heads that share those keys, so that each key is loaded once for all.
// A workgroup takes TILE_ROWS rows, and one part of the keys.
//
// The softmax is online: a row keeps the largest score so far, and sums its weights and its values
// relative to that. When a larger score comes, the sums are scaled down.
//
// Generated, where `start` is what the function named `…_start` gives for a matrix and a row:
// `query4(start, d)`, `key4(start, key, d)` and `value4(start, key, d)`, four elements of a head;
// `span_of(start)`, a row's first key and one past its last; `with_mask(score, start, key)`;
// `sink(matrix, row)`; and `epilogue(matrix, row, column, count, values)`.

// Below every finite score, and finite itself, so that a row that sees nothing makes no NaN.
const LOWEST = -3.4028234e38f;

struct Tile {
    matrix: u32,
    part: u32,
    row: u32,
    // The keys of this part that any of the rows sees. Nothing outside them is ever used.
    first: u32,
    end: u32,
}

// The last rows go first: under a causal mask they take the longest.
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

// A row past the last one repeats the last one, and is not stored.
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

// What a row starts with: its largest score, and the sum of its weights.
fn initial_totals(tile: Tile, down: u32) -> vec2<f32> {
    if SINKS && tile.part == 0u {
        let score = sink(tile.matrix, min(tile.row + down, params.rows - 1u));
        return vec2(max(score, LOWEST), exp_value(score - max(score, LOWEST)));
    }
    return vec2(LOWEST, 0.0);
}

// Takes four of a row's sums. A partial result keeps them as they are, with the totals at its end.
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
