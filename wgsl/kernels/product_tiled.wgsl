$ include "product.wgsl"

// The tiled matrix product for GPUs. A team of SIDE × SIDE invocations walks the depth in stages of
// 16. For each stage, it copies a tile of `a` and a tile of `b` into workgroup memory. Each
// invocation then accumulates ROW_BLOCKS × COLUMN_BLOCKS output blocks of 4 × 4 in registers.
//
// If there are too few output tiles to fill a GPU, the depth is split (split-K) in one of two ways:
// - Within a workgroup: four TEAMS take the stages in turn, and add their sums at the end.
// - Across workgroups: each sums `params.part_depth` of the depth into a separate matrix, and
//   product_parts.wgsl adds those matrices.

const TEAM = SIDE * SIDE;

// The staged tiles. Each consists of blocks of 4 depths × 4 lines. A block is four vec4s, which run
// along the depth or across the lines, whichever has the smaller stride in the operand.
//
// Take the block that starts at depth 4 * d and line 4 * l. Its vector j is stored at
// [team][l / SIDE][4 * d + j][position], where `positions` gives the last index. The arrays are
// nested instead of flat, so that constant indices fold into the address with no bounds check.
var<workgroup> a_tile: array<array<array<array<vec4<f32>, SIDE>, 16>, ROW_BLOCKS>, TEAMS>;
var<workgroup> b_tile: array<array<array<array<vec4<f32>, SIDE>, 16>, COLUMN_BLOCKS>, TEAMS>;

// The last index into `a_tile` or `b_tile` of the blocks at line 4 * l, for d = 0, 1, 2 and 3. Here
// l is taken modulo SIDE. To avoid bank conflicts, eight adjacent invocations must store to eight
// different positions. When they load along the depth, they hold only two values of l, with four
// values of d each, so the position is swizzled by d.
fn positions(l: u32, along_depth: bool) -> vec4<u32> {
    return vec4(l) ^ select(vec4(0u), 2u * XYZW, along_depth);
}

// One vec4 that an invocation copies: its first line and depth within the stage, and the last two
// indices of its destination in `a_tile` or `b_tile`.
struct Staging {
    line: u32,
    k: u32,
    vector: u32,
    position: u32,
}

// Which vec4 a team member copies in its load number `load`. Adjacent members step along the
// operand's axis with the smaller stride, so that their loads coalesce.
fn staging(member: u32, load: u32, along_depth: bool) -> Staging {
    if along_depth {
        let d = member % 4u;
        let l = member / 4u % SIDE;
        let j = member / (4u * SIDE) + load * SIDE / 4u;
        return Staging(4u * l + j, 4u * d, 4u * d + j, l ^ (2u * d));
    }
    let k = member / SIDE + load * SIDE;
    return Staging(member % SIDE * 4u, k, k, member % SIDE);
}

// A block of `a`, with a vector for each row.
fn a_block(team: u32, block: u32, d: u32, position: u32) -> mat4x4<f32> {
    let side = &a_tile[team][block];
    let stored = mat4x4({% for j in range(4) %}(*side)[4u * d + {{ j }}u][position], {% endfor %});
    if A_ALONG_DEPTH {
        return stored;
    }
    return transpose(stored);
}

// A block of `b`, with a vector for each depth.
fn b_block(team: u32, block: u32, d: u32, position: u32) -> mat4x4<f32> {
    let side = &b_tile[team][block];
    let stored = mat4x4({% for j in range(4) %}(*side)[4u * d + {{ j }}u][position], {% endfor %});
    if B_ALONG_DEPTH {
        return transpose(stored);
    }
    return stored;
}

// An invocation's output blocks. The bottom ones are unused if ROW_BLOCKS is 1, and the right ones
// if COLUMN_BLOCKS is 1.
struct Sums {
    top_left: mat4x4<f32>,
    bottom_left: mat4x4<f32>,
    top_right: mat4x4<f32>,
    bottom_right: mat4x4<f32>,
}

// Adds the products at depths 4 * d to 4 * d + 3 of the current stage.
fn add_steps(before: Sums, team: u32, d: u32, down: u32, across: u32) -> Sums {
    var sums = before;
    let top = a_block(team, 0u, d, down);
    let left = b_block(team, 0u, d, across);
    sums.top_left = add_block(sums.top_left, top, left);
    if ROW_BLOCKS == 2u {
        let bottom = a_block(team, ROW_BLOCKS - 1u, d, down);
        sums.bottom_left = add_block(sums.bottom_left, bottom, left);
        if COLUMN_BLOCKS == 2u {
            let right = b_block(team, COLUMN_BLOCKS - 1u, d, across);
            sums.bottom_right = add_block(sums.bottom_right, bottom, right);
            sums.top_right = add_block(sums.top_right, top, right);
        }
    }
    return sums;
}

$ if TEAMS > 1
// Adds the teams' partial sums, and runs the epilogue. The input tiles are not needed any more, so
// their workgroup memory carries the sums. Team n finishes row n of each block.
fn finish_sums(tile: Tile, team: u32, member: u32, sums: Sums) {
    let down = member / SIDE;
    let across = member % SIDE;
    a_tile[team][0][down][across] = sums.top_left[0];
    a_tile[team][0][down + SIDE][across] = sums.top_left[1];
    b_tile[team][0][down][across] = sums.top_left[2];
    b_tile[team][0][down + SIDE][across] = sums.top_left[3];
    workgroupBarrier();
    var total = vec4(0.0f);
    for (var other = 0u; other < TEAMS; other++) {
        let at = down + team % 2u * SIDE;
        total += select(a_tile[other][0][at][across], b_tile[other][0][at][across], team >= 2u);
    }
    finish(tile, down * 4u + team, across * 4u, total);
}
$ else
// Runs the epilogue on each row of each block. It loops, so that the epilogue is compiled only
// once. The loops shift the sums instead of indexing them, because a compiler moves an indexed
// array from registers to memory.
fn finish_sums(tile: Tile, team: u32, member: u32, all_sums: Sums) {
    var sums = all_sums;
    for (var block = 0u; block < ROW_BLOCKS * COLUMN_BLOCKS; block++) {
        let down = (block % 2u * SIDE + member / SIDE) * 4u;
        let across = (block / 2u * SIDE + member % SIDE) * 4u;
        var rows = sums.top_left;
        for (var row = 0u; row < 4u; row++) {
            finish(tile, down + row, across, rows[0]);
            rows = moved_up(rows);
        }
        sums = Sums(sums.bottom_left, sums.top_right, sums.bottom_right, sums.bottom_right);
    }
}
$ endif

@compute @workgroup_size(TEAMS * TEAM)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let team = invocation / TEAM % TEAMS;
    let member = invocation % TEAM;
    let tile = tile_of(workgroup.x);
    let matrix = tile.matrix / params.parts;
    let first = tile.matrix % params.parts * params.part_depth;
    let end = min(first + params.part_depth, params.depth);
    // For each vec4 that this invocation copies in a stage, find its source and its destination,
    // and fetch it for the first stage.
$ for side, block, load in loads
$   set name = side ~ block ~ load
    let {{ name }}_at = staging(member, {{ load }}u, {{ side | upper }}_ALONG_DEPTH);
    let {{ name }}_line = {{ side }}_line({{ side }}_matrix(matrix), tile.{{ "row" if side == "a" else "column" }} + {{ block }}u * 4u * SIDE + {{ name }}_at.line);
    var {{ name }} = {{ side }}_fetch({{ name }}_line, first + team * 16u + {{ name }}_at.k);
$ endfor

    let down = positions(member / SIDE, A_ALONG_DEPTH);
    let across = positions(member % SIDE, B_ALONG_DEPTH);
    var sums = Sums();
    for (var done = first; done < end; done += 16u * TEAMS) {
        let k = done + team * 16u;
$ for side, block, load in loads
$   set name = side ~ block ~ load
        {{ side }}_tile[team][{{ block }}][{{ name }}_at.vector][{{ name }}_at.position] = or_zeros(with_padding({{ name }}), k + {{ name }}_at.k, {{ side | upper }}_ALONG_DEPTH);
$ endfor
        workgroupBarrier();
        // The next stage is fetched into registers now, so that the arithmetic hides its latency.
        if done + 16u * TEAMS < end {
$ for side, block, load in loads
$   set name = side ~ block ~ load
            {{ name }} = {{ side }}_fetch({{ name }}_line, k + 16u * TEAMS + {{ name }}_at.k);
$ endfor
        }
        sums = add_steps(sums, team, 0u, down.x, across.x);
        sums = add_steps(sums, team, 1u, down.y, across.y);
        sums = add_steps(sums, team, 2u, down.z, across.z);
        sums = add_steps(sums, team, 3u, down.w, across.w);
        workgroupBarrier();
    }
    finish_sums(tile, team, member, sums);
}
