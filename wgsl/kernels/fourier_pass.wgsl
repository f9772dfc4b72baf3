// One pass of a Stockham FFT, which needs no bit-reversal step. It merges transforms of
// `params.done` points, RADIX at a time. Each invocation computes one butterfly: it loads RADIX
// numbers, multiplies each by its twiddle factor, and transforms them in registers. A vec2 is a
// complex number.
//
// gpuact/_kernels/fourier.py generates `part_of(row, sample, part)`, which reads the real part (0)
// or the imaginary part (1).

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

// Multiplies by i in an inverse transform, and by -i in a forward transform.
fn quarter_turn(number: vec2<f32>) -> vec2<f32> {
    return vec2(-number.y, number.x) * params.direction;
}

// Input j of a butterfly, multiplied by its twiddle factor.
fn load_point(row: u32, butterfly: u32, j: u32) -> vec2<f32> {
    let point = load_sample(row, butterfly + j * params.butterflies);
    if !TWIDDLES | (j == 0u) {
        return point;
    }
    let twiddle = root_of_unity(j * (butterfly % params.done), RADIX * params.done);
    return twiddle.x * point + twiddle.y * quarter_turn(point);
}

// Stores bins k and RADIX - k of a butterfly. `even` is the sum of the cosine terms, and `odd` is
// the sum of the sine terms.
fn store_pair(row: u32, butterfly: u32, k: u32, even: vec2<f32>, odd: vec2<f32>) {
    let first = butterfly / params.done * params.done * RADIX + butterfly % params.done;
    store_bin(row, first + k * params.done, even + quarter_turn(odd));
    if 2u * k % RADIX != 0u {
        store_bin(row, first + (RADIX - k) * params.done, even - quarter_turn(odd));
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = (params.first_workgroup + workgroup.x) * INVOCATIONS + invocation;
    let row = number / params.butterflies;
    let butterfly = number % params.butterflies;
    if row >= params.rows {
        return;
    }
$ for j in range(RADIX)
    let point{{ j }} = load_point(row, butterfly, {{ j }}u);
$ endfor

    // Points j and RADIX - j have the same cosine and opposite sines, and so do bins k and
    // RADIX - k. Using both symmetries saves three quarters of the multiplications. The loops are
    // unrolled, so that the points stay in registers and the cosines and sines are literals.
    var even: vec2<f32>;
    var odd: vec2<f32>;
$ for k in range(RADIX // 2 + 1)
    even = point0;
    odd = vec2(0.0);
$   for j in range(1, (RADIX + 1) // 2)
    even += {{ cosines[j * k % RADIX] }} * (point{{ j }} + point{{ RADIX - j }});
    odd += {{ sines[j * k % RADIX] }} * (point{{ j }} - point{{ RADIX - j }});
$   endfor
$   if RADIX is even
    even {{ "-=" if k is odd else "+=" }} point{{ RADIX // 2 }};
$   endif
    store_pair(row, butterfly, {{ k }}u, even, odd);
$ endfor
}
