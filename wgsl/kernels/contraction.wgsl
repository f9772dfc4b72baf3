{# What the two matrix kernels share. A convolution is a product whose right matrix is never
   built: its columns are output pixels, and its rows are the channels and taps of their windows. #}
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

fn store_four(matrix: u32, row: u32, column: u32, sums: vec4<f32>) {
    let first = (matrix * params.rows + row) * params.columns + column;
$ for lane in "xyzw"
    if row < params.rows && column + {{ loop.index0 }}u < params.columns {
        epilogue(first + {{ loop.index0 }}u, sums.{{ lane }});
    }
$ endfor
}
$ if conv

// The top left taps of the windows of four output pixels. Negative ones wrap around.
struct Corners {
    y: vec4<u32>,
    x: vec4<u32>,
}

fn corners_of(column: u32) -> Corners {
    let y = over_axis(column + QUAD, params.layouts[{{ across_output }}]);
    let x = column + QUAD - y * params.layouts[{{ across_output }}].x;
    return Corners(y * params.stride_y - params.before_y, x * params.stride_x - params.before_x);
}

// One tap of four windows.
struct Pixels {
    at: vec4<u32>,
    inside: vec4<bool>,
}

fn pixels_of(corners: Corners, tap_y: u32, tap_x: u32) -> Pixels {
    let y = corners.y + tap_y * params.dilation_y;
    let x = corners.x + tap_x * params.dilation_x;
    let inside = select(vec4(false), x < vec4(params.size_x), y < vec4(params.size_y));
    return Pixels(y * params.b_y + x * params.b_x, inside);
}

fn read_pixels(pixels: Pixels, channel_start: u32) -> vec4<f32> {
    return select(vec4(0.0), {{ b.buffer }}_gather(channel_start + pixels.at), pixels.inside);
}
$ endif
