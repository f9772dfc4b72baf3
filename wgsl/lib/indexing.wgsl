// From flat indices to offsets in a buffer.

// The high word of a * b, from 16-bit pieces, as WGSL has no wide multiplication.
fn high_words(a: vec4<u32>, b: u32) -> vec4<u32> {
    let a_low = a & vec4(0xffffu);
    let a_high = a >> vec4(16u);
    let lower = a_high * (b & 0xffffu) + ((a_low * (b & 0xffffu)) >> vec4(16u));
    let upper = a_low * (b >> 16u) + (lower & vec4(0xffffu));
    return a_high * (b >> 16u) + (lower >> vec4(16u)) + (upper >> vec4(16u));
}

fn high_word(a: u32, b: u32) -> u32 {
    return high_words(vec4(a), b).x;
}

// Divides four indices by the size of an axis, which is given as (size, stride, multiplier, shift).
// It multiplies and shifts, which is exact below 2^31 and several times cheaper than a division.
fn over_axis(indices: vec4<u32>, axis: vec4<u32>) -> vec4<u32> {
    return (high_words(indices, axis.z) + indices) >> vec4(axis.w);
}

// Converts a gather or scatter index to a position on an axis of `size` elements. A negative index
// counts from the end. An index that is out of range gives `size`.
fn take_position(index: Int, size: u32) -> u32 {
    let wrapped = select(index, add_int(index, Int(size, 0u)), is_negative_int(index));
    return select(size, wrapped.x, (wrapped.y == 0u) & (wrapped.x < size));
}

// How many of a window's taps, the first at `start`, lie in [low, high).
fn taps_between(start: i32, taps: u32, dilation: u32, low: i32, high: i32) -> u32 {
    let before_low = (u32(max(low - start, 0)) + dilation - 1u) / dilation;
    let before_high = (u32(max(high - start, 0)) + dilation - 1u) / dilation;
    return min(before_high, taps) - min(before_low, taps);
}
