// Helpers for vec4s and for 4 × 4 blocks.

// The index of each component.
const XYZW = vec4<u32>(0u, 1u, 2u, 3u);

// Four 64-bit integers. The members are x, y, z and w, so generated code can treat it like a vec4.
struct Int4 {
    x: Int,
    y: Int,
    z: Int,
    w: Int,
}

// sums + b * a, as a chain of four fmas. Component k of `a` multiplies the vector b[k].
fn add_products(sums: vec4<f32>, a: vec4<f32>, b: mat4x4<f32>) -> vec4<f32> {
    return fma(vec4(a.w), b[3], fma(vec4(a.z), b[2], fma(vec4(a.y), b[1], fma(vec4(a.x), b[0], sums))));
}

// sums + a × b, for blocks that have a vector for each row.
fn add_block(sums: mat4x4<f32>, a: mat4x4<f32>, b: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(
        add_products(sums[0], a[0], b),
        add_products(sums[1], a[1], b),
        add_products(sums[2], a[2], b),
        add_products(sums[3], a[3], b),
    );
}

// Four loaded elements, and whether each lies inside the image or in its padding. The mask is
// applied later, by `with_padding`, so that a kernel can do other work while the load is in flight.
struct Fetched {
    values: vec4<f32>,
    inside: vec4<bool>,
}

fn with_padding(fetched: Fetched) -> vec4<f32> {
    return select(vec4(0.0), fetched.values, fetched.inside);
}

// Zeroes the elements of `four` that lie past the end of a product's summed axis, of length
// `depth`. The elements are at k to k + 3 on that axis if `along_depth`, and otherwise all at k.
fn zeros_past(four: vec4<f32>, k: u32, depth: u32, along_depth: bool) -> vec4<f32> {
    return select(vec4(0.0), four, select(vec4(k), k + XYZW, along_depth) < vec4(depth));
}

// Moves block[1] to block[0], block[2] to block[1], and so on. A loop can then read block[0] on
// every iteration. Indexing by a variable would make the compiler move the block from registers to
// memory.
fn moved_up(block: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(block[1], block[2], block[3], block[3]);
}

// The block as an array of vectors. Never index a float matrix or vector by a variable; index this
// array instead. Microsoft's FXC compiles such indexing to a dot product with ones and zeros, which
// spreads a NaN or an infinity to the other elements.
fn rows_of(block: mat4x4<f32>) -> array<vec4<f32>, 4> {
    return array(block[0], block[1], block[2], block[3]);
}
