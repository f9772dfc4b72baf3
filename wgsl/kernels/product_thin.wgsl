$ include "product.wgsl"

// A GPU product with a tile of one or four rows. Each element of `b` is used too few times to be
// worth staging in workgroup memory. Each invocation sums four columns over one of SPLIT_K
// interleaved shares of the depth. Adjacent invocations step along the axis of `b` that has the
// smaller stride, so that their loads coalesce.

const VECTORS = TILE_COLUMNS / 4u;

fn a_load4(a: Matrix, row: u32, k: u32) -> vec4<f32> {
    return or_zeros(a_four(a_line(a, row), k), k, true);
}

fn b_load4(b: Matrix, column: u32, k: u32) -> vec4<f32> {
    return or_zeros(b_four(b_line(b, column), k), k, B_ALONG_DEPTH);
}

// Four columns of `b` at depths k to k + 3, with one vector for each depth.
fn b_block(b: Matrix, column: u32, k: u32) -> mat4x4<f32> {
    if B_ALONG_DEPTH {
        return transpose(mat4x4(
            b_load4(b, column, k),
            b_load4(b, column + 1u, k),
            b_load4(b, column + 2u, k),
            b_load4(b, column + 3u, k),
        ));
    }
    return mat4x4(
        b_load4(b, column, k),
        b_load4(b, column, k + 1u),
        b_load4(b, column, k + 2u),
        b_load4(b, column, k + 3u),
    );
}

// The sums of this share of the depth, for each row of the tile.
fn share_of_sums(tile: Tile, column: u32, share: u32) -> mat4x4<f32> {
    let a = a_matrix(tile.matrix);
    let b = b_matrix(tile.matrix);
    let depth = select(0u, params.depth, column < params.columns);
    var sums = mat4x4<f32>();
    for (var k = share * 4u; k < depth; k += SPLIT_K * 4u) {
        let block = b_block(b, column, k);
        sums[0] = add_products(sums[0], a_load4(a, tile.row, k), block);
        if TILE_ROWS == 4u {
            sums[1] = add_products(sums[1], a_load4(a, tile.row + 1u, k), block);
            sums[2] = add_products(sums[2], a_load4(a, tile.row + 2u, k), block);
            sums[3] = add_products(sums[3], a_load4(a, tile.row + 3u, k), block);
        }
    }
    return sums;
}

$ if SPLIT_K > 1
var<workgroup> partial_sums: array<vec4<f32>, TILE_ROWS * SPLIT_K * VECTORS>;

$ endif
@compute @workgroup_size(SPLIT_K * VECTORS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = tile_of(workgroup.x);
    let vector = select(invocation % VECTORS, invocation / SPLIT_K, B_ALONG_DEPTH);
    let share = select(invocation / VECTORS, invocation % SPLIT_K, B_ALONG_DEPTH);
    var sums = rows_of(share_of_sums(tile, tile.column + vector * 4u, share));
$ if SPLIT_K > 1
    for (var row = 0u; row < TILE_ROWS; row++) {
        partial_sums[(row * SPLIT_K + share) * VECTORS + vector] = sums[row];
    }
    workgroupBarrier();
    // One invocation for each vec4 of the tile adds up that vec4's partial sums.
    if invocation < TILE_ROWS * VECTORS {
        let row = invocation / VECTORS;
        var total = vec4(0.0f);
        for (var other = 0u; other < SPLIT_K; other++) {
            total += partial_sums[(row * SPLIT_K + other) * VECTORS + invocation % VECTORS];
        }
        finish(tile, row, invocation % VECTORS * 4u, total);
    }
$ else
    for (var row = 0u; row < TILE_ROWS; row++) {
        finish(tile, row, vector * 4u, sums[row]);
    }
$ endif
}
