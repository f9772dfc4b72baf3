// The maximum and the minimum of floats across a subgroup. Unlike the built-ins, these preserve NaN
// and subnormals.

// Maps a float's bits to an integer that sorts in the same order. The function is its own inverse.
fn ordered_bits(bits: i32) -> i32 {
    return bits ^ ((bits >> 31u) & 0x7fffffff);
}

fn subgroup_maximum(x: f32) -> f32 {
    let rank = select(ordered_bits(bitcast<i32>(x)), 0x7fc00000, is_nan(x));
    return bitcast<f32>(ordered_bits(subgroupMax(rank)));
}

fn subgroup_minimum(x: f32) -> f32 {
    let rank = select(ordered_bits(bitcast<i32>(x)), -0x7fc00001, is_nan(x));
    return bitcast<f32>(ordered_bits(subgroupMin(rank)));
}
