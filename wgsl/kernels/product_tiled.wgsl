$ include "product.wgsl"

// A GPU's product in square tiles. A team of SIDE × SIDE invocations stages 16 steps of the depth
// in workgroup memory, and each of them sums BLOCKS × BLOCKS blocks of 4 × 4 in registers.
// Where tiles are too few to fill a GPU, SPLIT_K is 4: a workgroup then has four teams, which take
// the steps in turn and add up their sums at the end.

const TEAM = SIDE * SIDE;
// The vec4s across a tile, and those that a team stages from each side.
const VECTORS = SIDE * BLOCKS;
const STAGED = 16u * VECTORS;

// Vector j of the block at depth 4 d and line 4 l is at (4 d + j) * VECTORS + l in its team's part.
var<workgroup> a_tile: array<vec4<f32>, SPLIT_K * STAGED>;
var<workgroup> b_tile: array<vec4<f32>, SPLIT_K * STAGED>;

// One of the vec4s that a team stages: its first line and step, and its index in the staged tile.
struct Staging {
    line: u32,
    k: u32,
    index: u32,
}

// Neighbouring invocations load along the side's closer axis, so that their loads coalesce.
fn staging(number: u32, along_depth: bool) -> Staging {
    if along_depth {
        let line = number / 4u;
        return Staging(line, number % 4u * 4u, (number % 4u * 4u + line % 4u) * VECTORS + line / 4u);
    }
    return Staging(number % VECTORS * 4u, number / VECTORS, number);
}

// What an invocation needs to load its part of `b`.
$ if CONVOLUTION
$   include "product_im2col.wgsl"
$ else
struct Source {
    matrix: Matrix,
    column: u32,
}

fn source_of(tile: Tile, member: u32) -> Source {
    return Source(b_matrix(tile.matrix), tile.column);
}

fn load_source(source: Source, line: u32, k: u32) -> vec4<f32> {
    return b_load4(source.matrix, source.column + line, k);
}
$ endif

fn stage(base: u32, number: u32, a: Matrix, row: u32, b: Source, k: u32) {
    let of_a = staging(number, A_ALONG_DEPTH);
    a_tile[base + of_a.index] = a_load4(a, row + of_a.line, k + of_a.k);
    let of_b = staging(number, B_ALONG_DEPTH);
    b_tile[base + of_b.index] = load_source(b, of_b.line, k + of_b.k);
}

// A block of `a`, with a vector for each row.
fn a_block(at: u32) -> mat4x4<f32> {
    let block = mat4x4(a_tile[at], a_tile[at + VECTORS], a_tile[at + 2u * VECTORS], a_tile[at + 3u * VECTORS]);
    if A_ALONG_DEPTH {
        return block;
    }
    return transpose(block);
}

// A block of `b`, with a vector for each step of the depth.
fn b_block(at: u32) -> mat4x4<f32> {
    let block = mat4x4(b_tile[at], b_tile[at + VECTORS], b_tile[at + 2u * VECTORS], b_tile[at + 3u * VECTORS]);
    if B_ALONG_DEPTH {
        return transpose(block);
    }
    return block;
}

fn add_block(sums: mat4x4<f32>, a: mat4x4<f32>, b: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(
        add_products(sums[0], a[0], b),
        add_products(sums[1], a[1], b),
        add_products(sums[2], a[2], b),
        add_products(sums[3], a[3], b),
    );
}

@compute @workgroup_size(SPLIT_K * TEAM)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let team = invocation / TEAM % SPLIT_K;
    let member = invocation % TEAM;
    let base = team * STAGED;
    let tile = tile_of(workgroup.x);
    let a = a_matrix(tile.matrix);
    let b = source_of(tile, member);
    let down = member / SIDE;
    let across = member % SIDE;

    // With one block an invocation, only the first is used.
    var top_left = mat4x4<f32>();
    var top_right = mat4x4<f32>();
    var bottom_left = mat4x4<f32>();
    var bottom_right = mat4x4<f32>();
    for (var done = 0u; done < params.depth; done += 16u * SPLIT_K) {
        let k = done + team * 16u;
        stage(base, member, a, tile.row, b, k);
        if STAGED > TEAM {
            stage(base, member + TEAM, a, tile.row, b, k);
        }
        workgroupBarrier();
        for (var step = 0u; step < 16u; step += 4u) {
            let at = base + step * VECTORS;
            let top = a_block(at + down);
            let left = b_block(at + across);
            top_left = add_block(top_left, top, left);
            if BLOCKS == 2u {
                let bottom = a_block(at + down + SIDE);
                let right = b_block(at + across + SIDE);
                top_right = add_block(top_right, top, right);
                bottom_left = add_block(bottom_left, bottom, left);
                bottom_right = add_block(bottom_right, bottom, right);
            }
        }
        workgroupBarrier();
    }

$ if SPLIT_K > 1
    // The input tiles are no longer needed, so reuse them to add up the split-K partial sums.
    // Team n finishes row n of each block.
    a_tile[invocation] = top_left[0];
    a_tile[invocation + SPLIT_K * TEAM] = top_left[1];
    b_tile[invocation] = top_left[2];
    b_tile[invocation + SPLIT_K * TEAM] = top_left[3];
    workgroupBarrier();
    var total = vec4(0.0f);
    for (var other = 0u; other < SPLIT_K; other++) {
        let at = (team % 2u * SPLIT_K + other) * TEAM + member;
        total += select(a_tile[at], b_tile[at], team >= 2u);
    }
    finish(tile, down * 4u + team, across * 4u, total);
$ else
    // This is a loop, so that the epilogue is compiled once and not for each row.
    var sums = array(rows_of(top_left){% if BLOCKS == 2 %}, rows_of(top_right), rows_of(bottom_left), rows_of(bottom_right){% endif %});
    for (var n = 0u; n < 4u * BLOCKS * BLOCKS; n++) {
        let block = n / 4u;
        let row = (block / BLOCKS * SIDE + down) * 4u + n % 4u;
        finish(tile, row, (block % BLOCKS * SIDE + across) * 4u, sums[block][n % 4u]);
    }
$ endif
}
