// An int32 that sorts as x does under `sorts_below`: the zeros tie, and every NaN is largest.
fn sorting_rank(x: f32) -> Int {
    return int_from_word(select(u32(float_rank(x)), 0x7fffffffu, is_nan(x)));
}
