// The extremes of a subgroup's floats. Unlike the built-ins, these keep NaN and subnormals.

// Between a float's bits and an integer of the same order, either way.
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
