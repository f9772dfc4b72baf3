{# What the matrix kernels share. #}
$ include "bindings.wgsl"
$ include "fused.wgsl"

struct Tile {
    matrix: u32,
    row: u32,
    column: u32,
}

// Neighbouring workgroups take the same columns, so that they find those in the cache.
fn tile_of(group: u32) -> Tile {
    let number = params.first_group + group;
    let stack = number / params.row_tiles;
    return Tile(
        stack / params.column_tiles,
        number % params.row_tiles * {{ tile_rows }}u,
        stack % params.column_tiles * {{ tile_columns }}u,
    );
}

// Takes four sums that start at this row and column of the tile, if the output reaches so far.
fn finish(tile: Tile, down: u32, across: u32, sums: vec4<f32>) {
    let row = tile.row + down;
    let column = tile.column + across;
    if (row < params.rows) & (column < params.columns) {
        epilogue(tile.matrix, row, column, params.columns - column, sums);
    }
}
