// Code shared by the input and output transforms of Winograd's F(2×2, 3×3) convolution. A tile is
// 2 × 2 output pixels, together with the 4 × 4 input pixels that they depend on. Each invocation
// transforms four channels of one tile.
//
// Between the two transforms, a matrix product over the channels runs for each of the 16 positions
// in a tile. The products' input and output are thus each a stack of 16 matrices, with a row per
// tile.

struct Work {
    exists: bool,
    image: u32,
    // The tile's top left output.
    y: u32,
    x: u32,
    channel: u32,
    // The offset of this tile's four channels in the first of the 16 matrices.
    offset: u32,
}

fn work_of(workgroup: u32, invocation: u32) -> Work {
    let number = (params.first_workgroup + workgroup) * INVOCATIONS + invocation;
    let in_tile = params.layouts[VECTOR_AXIS];
    let in_row = params.layouts[TILES_ACROSS_AXIS];
    let in_column = params.layouts[TILES_DOWN_AXIS];
    let in_matrix = over_axis(vec4(number), in_tile).x;
    let tile = params.first_tile + in_matrix;
    let row = over_axis(vec4(tile), in_row).x;
    let image = over_axis(vec4(row), in_column).x;
    return Work(
        number * 4u < params.matrix_size,
        image,
        (row - image * in_column.x) * 2u,
        (tile - row * in_row.x) * 2u,
        (number - in_matrix * in_tile.x) * 4u,
        number * 4u,
    );
}
