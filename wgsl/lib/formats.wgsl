// Conversions between each dtype's bits in memory and its value in a register. The dtype table in
// gpuact/_core/dtypes.py refers to these functions by name.
//
// A load function takes a word with the element in its low bits, and ignores the other bits. A
// store function returns such a word, with the other bits zero. The functions for floats narrower
// than 32 bits are in half.wgsl and small_floats.wgsl.

fn store_float32(x: f32) -> u32 {
    return bitcast<u32>(x);
}

// The load and the store of an int64, which is two words both in memory and in a register.
fn same_int64(a: Int) -> Int {
    return a;
}

fn load_uint32(bits: u32) -> Int {
    return Int(bits, 0u);
}

fn load_int16(bits: u32) -> Int {
    return int_from_word(u32(i32(bits << 16u) >> 16u));
}

fn load_uint16(bits: u32) -> Int {
    return Int(bits & 0xffffu, 0u);
}

fn load_int8(bits: u32) -> Int {
    return int_from_word(u32(i32(bits << 24u) >> 24u));
}

fn load_uint8(bits: u32) -> Int {
    return Int(bits & 0xffu, 0u);
}

fn load_int4(bits: u32) -> Int {
    return int_from_word(u32(i32(bits << 28u) >> 28u));
}

fn load_uint4(bits: u32) -> Int {
    return Int(bits & 0xfu, 0u);
}

fn load_int2(bits: u32) -> Int {
    return int_from_word(u32(i32(bits << 30u) >> 30u));
}

fn load_uint2(bits: u32) -> Int {
    return Int(bits & 3u, 0u);
}

fn load_bool(bits: u32) -> Int {
    return int_from_bool((bits & 0xffu) != 0u);
}

fn low_32_bits(a: Int) -> u32 {
    return a.x;
}

fn low_16_bits(a: Int) -> u32 {
    return a.x & 0xffffu;
}

fn low_8_bits(a: Int) -> u32 {
    return a.x & 0xffu;
}

fn low_4_bits(a: Int) -> u32 {
    return a.x & 0xfu;
}

fn low_2_bits(a: Int) -> u32 {
    return a.x & 3u;
}

// The bit position of element `index` within its word, for elements that are `bits` wide.
fn shift_in_word(index: u32, bits: u32) -> u32 {
    return index % (32u / bits) * bits;
}

// `unpack` spreads four packed elements into one word each, and `pack` reverses that.

fn unpack32(words: vec4<u32>) -> vec4<u32> {
    return words;
}

fn pack32(elements: vec4<u32>) -> vec4<u32> {
    return elements;
}

fn unpack16(words: vec2<u32>) -> vec4<u32> {
    return vec4(words.x & 0xffffu, words.x >> 16u, words.y & 0xffffu, words.y >> 16u);
}

fn pack16(elements: vec4<u32>) -> vec2<u32> {
    return elements.xz | (elements.yw << vec2(16u));
}

fn unpack8(word: u32) -> vec4<u32> {
    return (vec4(word) >> (XYZW * 8u)) & vec4(0xffu);
}

fn pack8(elements: vec4<u32>) -> u32 {
    return elements.x | (elements.y << 8u) | (elements.z << 16u) | (elements.w << 24u);
}
