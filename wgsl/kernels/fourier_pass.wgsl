// One pass of a Stockham FFT, which needs no reordering of bits. An invocation takes one butterfly:
// it loads RADIX numbers, turns each by its twiddle factor, and transforms them in registers.
// A vec2 is a complex number.
//
// Generated: `part_of(row, sample, part)`.

fn load_sample(row: u32, sample: u32) -> vec2<f32> {
    var number = vec2(part_of(row, sample, 0u), 0.0);
    if COMPLEX {
        number.y = part_of(row, sample, 1u);
    }
    return select(vec2(0.0), number, sample < params.samples);
}

fn store_bin(row: u32, bin: u32, number: vec2<f32>) {
    if bin < params.bins {
        let offset = 2u * (row * params.bins + bin);
        {{ result }}_write(offset, number.x * params.scale);
        {{ result }}_write(offset + 1u, number.y * params.scale);
    }
}

// Times i in an inverse transform, and times -i in a forward one.
fn quarter_turn(number: vec2<f32>) -> vec2<f32> {
    return vec2(-number.y, number.x) * params.direction;
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    let row = number / params.butterflies;
    let butterfly = number % params.butterflies;
    if row >= params.rows {
        return;
    }
    // The bin that it takes from each of the transforms that it merges.
    let bin = butterfly % params.done;
    var points: array<vec2<f32>, RADIX>;
    for (var j = 0u; j < RADIX; j++) {
        points[j] = load_sample(row, butterfly + j * params.butterflies);
        if TWIDDLES & (j > 0u) {
            let twiddle = root_of_unity(j * bin, RADIX * params.done);
            points[j] = twiddle.x * points[j] + twiddle.y * quarter_turn(points[j]);
        }
    }

    // Points j and RADIX - j share a cosine and a sine, and so do bins k and RADIX - k. That leaves
    // a quarter of the products, and for 8 or 16 points about as few as a split-radix transform has.
    let first = (butterfly - bin) * RADIX + bin;
    for (var k = 0u; 2u * k <= RADIX; k++) {
        var even = points[0];
        var odd = vec2(0.0);
        for (var j = 1u; 2u * j < RADIX; j++) {
            let root = root_of_unity(j * k % RADIX, RADIX);
            even += root.x * (points[j] + points[RADIX - j]);
            odd += root.y * (points[j] - points[RADIX - j]);
        }
        if RADIX % 2u == 0u {
            even += select(points[RADIX / 2u], -points[RADIX / 2u], k % 2u == 1u);
        }
        store_bin(row, first + k * params.done, even + quarter_turn(odd));
        if 2u * k % RADIX != 0u {
            store_bin(row, first + (RADIX - k) * params.done, even - quarter_turn(odd));
        }
    }
}
