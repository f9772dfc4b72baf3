// Maps x to an integer sort key in the range of int32. The order is that of `sorts_below`: -0
// equals 0, and every NaN comes last.
fn sorting_rank(x: f32) -> Int {
    return int_from_word(select(u32(float_rank(x)), 0x7fffffffu, is_nan(x)));
}
