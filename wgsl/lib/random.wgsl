// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
// It takes only 32-bit sums, rotations and XORs, so every adapter gives the same bits.

fn threefry_round(x: vec2<u32>, rotation: u32) -> vec2<u32> {
    let sum = x.x + x.y;
    return vec2(sum, ((x.y << rotation) | (x.y >> (32u - rotation))) ^ sum);
}

fn threefry_rounds(x: vec2<u32>, by: vec4<u32>) -> vec2<u32> {
    return threefry_round(threefry_round(threefry_round(threefry_round(x, by.x), by.y), by.z), by.w);
}

// 64 random bits for each key and counter.
fn threefry(key: Int, counter: Int) -> Int {
    let odd = vec4(13u, 15u, 26u, 6u);
    let even = vec4(17u, 29u, 16u, 24u);
    let parity = key.x ^ key.y ^ 0x1bd11bdau;
    var x = counter + key;
    x = threefry_rounds(x, odd) + vec2(key.y, parity + 1u);
    x = threefry_rounds(x, even) + vec2(parity, key.x + 2u);
    x = threefry_rounds(x, odd) + vec2(key.x, key.y + 3u);
    x = threefry_rounds(x, even) + vec2(key.y, parity + 4u);
    return threefry_rounds(x, odd) + vec2(parity, key.x + 5u);
}

// The middle of one of 2^23 equal steps between 0 and 1, so never 0 or 1. The arithmetic is exact.
fn unit_interval(bits: Int) -> f32 {
    return f32(i32((bits.x >> 8u) | 1u)) * 0x1p-24f;
}
