// Four elements at a time.

// The index of each component.
const XYZW = vec4<u32>(0u, 1u, 2u, 3u);

// Four integers, whose members are named as those of a vec4.
struct Int4 {
    x: Int,
    y: Int,
    z: Int,
    w: Int,
}

// sums + b * a, as one chain of fused steps: `a` runs along the depth, and so do b's columns.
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

// Four elements as they were loaded, and which of them lie inside an image and not in its padding.
// Keeping the two apart lets a kernel go on with other work before the load has arrived.
struct Fetched {
    values: vec4<f32>,
    inside: vec4<bool>,
}

fn with_padding(fetched: Fetched) -> vec4<f32> {
    return select(vec4(0.0), fetched.values, fetched.inside);
}

// Four elements from step k of a product's depth on, with zeros past its end. If they do not run along
// the depth, they are all of that step.
fn zeros_past(four: vec4<f32>, k: u32, depth: u32, along_depth: bool) -> vec4<f32> {
    return select(vec4(0.0), four, select(vec4(k), k + XYZW, along_depth) < vec4(depth));
}

// With its second vector first. A loop takes a block's vectors in turn by this, because a compiler
// keeps an array that is indexed by a variable in memory.
fn moved_up(block: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(block[1], block[2], block[3], block[3]);
}

// Never index a matrix or a vector of floats by a variable; index this array instead. Microsoft's
// FXC does the former by a dot product with ones and zeros, which spreads any NaN or infinity.
fn rows_of(block: mat4x4<f32>) -> array<vec4<f32>, 4> {
    return array(block[0], block[1], block[2], block[3]);
}
