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

// A uniform float in (0, 1): the midpoint of one of 2^23 equal intervals. The arithmetic is exact.
fn unit_interval(bits: Int) -> f32 {
    return f32(i32((bits.x >> 8u) | 1u)) * 0x1p-24f;
}

// (low, high): the 128 bits of the product of two unsigned numbers.
fn wide_product(a: Int, b: Int) -> vec4<u32> {
    let lower = add_int(multiply_int(Int(a.y, 0u), Int(b.x, 0u)), Int(high_word(a.x, b.x), 0u));
    let upper = add_int(multiply_int(Int(a.x, 0u), Int(b.y, 0u)), Int(lower.x, 0u));
    let carries = add_int(Int(lower.y, 0u), Int(upper.y, 0u));
    return vec4(a.x * b.x, upper.x, add_int(multiply_int(Int(a.y, 0u), Int(b.y, 0u)), carries));
}

// A uniform integer below the unsigned `count`, where a count of 0 means 2^64. The 128 random bits
// are read as a fraction in [0, 1), and the result is floor(count * fraction). The probabilities of
// any two results differ by at most one part in 2^64.
fn integer_below(high_bits: Int, low_bits: Int, count: Int) -> Int {
    let product = wide_product(high_bits, count);
    let fraction = add_int(product.xy, wide_product(low_bits, count).zw);
    let whole = add_int(product.zw, int_from_bool(is_below_unsigned(fraction, product.xy)));
    return select(whole, high_bits, is_zero_int(count));
}

// A normal variate with mean 0 and variance 1, by the Box-Muller transform of the two words.
fn standard_normal(bits: Int) -> f32 {
    let square = fenced_product(reproducible_minus_log(unit_interval(bits)), 2.0);
    let radius = fenced_product(square, reproducible_inverse_root(square));
    return fenced_product(radius, reproducible_cos_of_turns(unit_interval(bits.yx)));
}

// floor(2^32 * e^x) for x <= 0. NaN gives 0.
fn whole_weight(x: f32) -> Int {
    return truncate_unsigned(fenced_product(reproducible_exp(-magnitude_up_to(x, 80.0)), 0x1p32f));
}
