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

// Never index a matrix or a vector of floats by a variable; index this array instead. Microsoft's
// FXC does the former by a dot product with ones and zeros, which spreads any NaN or infinity.
fn rows_of(block: mat4x4<f32>) -> array<vec4<f32>, 4> {
    return array(block[0], block[1], block[2], block[3]);
}
