$ include "product.wgsl"

// One row times a packed weight, which is most of a language model's work for each new token. Each
// invocation sums four columns over one of SPLIT_K shares of the depth, STEP terms at a time. If
// SPLIT_K is 1, there is no barrier, and all invocations of a workgroup read the same elements of
// `a`.
//
// Two neighbouring ops can be fused in. If NORMALISED, the row first goes through an RMS norm. If
// GATED, each output is gate(one column) * (another column), as in SwiGLU.
//
// gpuact/_kernels/product.py generates `gains4`, the norm's weights, if NORMALISED; and the
// activation `gate` if GATED.

const VECTORS = TILE_COLUMNS / 4u;

// The elements of `a` for one step.
alias Terms = array<vec4<f32>, STEP / 4u>;

struct Sums {
    columns: vec4<f32>,
    // The sums of the columns that go through `gate`.
    gates: vec4<f32>,
    // The sum of the squares of `a`, for the RMS norm.
    squares: vec4<f32>,
}

$ if BITS
// Adds to `sums` the quantised weights in the low 16 bits of four words, each times its element of
// `a`. A weight is masked but not shifted down, which saves an instruction. The element of `a` is
// divided by the matching power of two instead.
fn add_half_words(sums: vec4<f32>, words: vec4<u32>, a: vec4<f32>) -> vec4<f32> {
    if BITS == 8u {
        return fma(vec4(a.y * 0x1p-8f), masked(words, 0xff00u), fma(vec4(a.x), masked(words, 0xffu), sums));
    }
    let codes = mat4x4(masked(words, 0xfu), masked(words, 0xf0u), masked(words, 0xf00u), masked(words, 0xf000u));
    return add_products(sums, a * vec4(1.0, 0x1p-4f, 0x1p-8f, 0x1p-12f), codes);
}

// The sums over STEP terms, all in one quantisation block. The block's zero point and scale are
// applied once, to the sums.
fn step_sums(a: Terms, column: u32, k: u32) -> vec4<f32> {
    let first = in_panels(column, params.depth / PER_WORD, k / PER_WORD);
    var sums = vec4(0.0f);
    var a_total = vec4(0.0f);
$   for word in range(STEP * BITS // 32)
    {
        let words = codes4(first + {{ word }}u * PANEL);
        let low = a[{{ word }}u * PER_WORD / 4u];
$     if BITS == 4
        let high = a[{{ word }}u * 2u + 1u];
        a_total += low + high;
$     else
        let high = low.zwzw;
        a_total += low;
$     endif
        sums = add_half_words(add_half_words(sums, words, low), words >> vec4(16u), high);
    }
$   endfor
    let block = block_at(column, k);
    return fma(zero_points4(block), vec4(-(a_total.x + a_total.y + a_total.z + a_total.w)), sums) * scales4(block);
}
$ else
fn step_sums(a: Terms, column: u32, k: u32) -> vec4<f32> {
    return add_products(vec4(0.0f), a[0], b_rows(column, k));
}
$ endif

fn add_step(before: Sums, row: u32, column: u32, k: u32) -> Sums {
    var sums = before;
    var a: Terms;
$ for part in range(STEP // 4)
    a[{{ part }}] = a_four(a_line(a_matrix(0u), row), k + {{ 4 * part }}u);
$   if NORMALISED
    sums.squares = fma(a[{{ part }}], a[{{ part }}], sums.squares);
    a[{{ part }}] *= gains4(k + {{ 4 * part }}u);
$   endif
$ endfor
$ if GATED
    sums.gates += step_sums(a, params.first_gate + column, k);
    sums.columns += step_sums(a, params.first_gated + column, k);
$ else
    sums.columns += step_sums(a, column, k);
$ endif
    return sums;
}

fn results(sums: Sums) -> vec4<f32> {
    var factor = 1.0f;
$ if NORMALISED
    factor /= sqrt(dot(sums.squares, vec4(1.0f)) / f32(params.depth) + params.eps);
$ endif
$ if GATED
    let gates = sums.gates * factor;
    return vec4(gate(gates.x), gate(gates.y), gate(gates.z), gate(gates.w)) * (sums.columns * factor);
$ else
    return sums.columns * factor;
$ endif
}
$ if SPLIT_K > 1

var<workgroup> column_sums: array<vec4<f32>, SPLIT_K * VECTORS>;
var<workgroup> gate_sums: array<vec4<f32>, select(1u, SPLIT_K * VECTORS, GATED)>;
var<workgroup> square_sums: array<vec4<f32>, select(1u, SPLIT_K, NORMALISED)>;

// Adds the split-K partial sums. Only the invocations of share 0 get the complete totals.
fn add_other_shares(own: Sums, invocation: u32) -> Sums {
    column_sums[invocation] = own.columns;
    if GATED {
        gate_sums[invocation] = own.gates;
    }
    if NORMALISED && invocation % VECTORS == 0u {
        square_sums[invocation / VECTORS] = own.squares;
    }
    workgroupBarrier();
    var sums = own;
    for (var other = 1u; other < select(0u, SPLIT_K, invocation < VECTORS); other++) {
        sums.columns += column_sums[other * VECTORS + invocation];
        if GATED {
            sums.gates += gate_sums[other * VECTORS + invocation];
        }
        if NORMALISED {
            sums.squares += square_sums[other];
        }
    }
    return sums;
}
$ endif

@compute @workgroup_size(SPLIT_K * VECTORS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let tile = tile_of(workgroup.x);
    let across = invocation % VECTORS * 4u;
    let share = select(0u, invocation / VECTORS, SPLIT_K > 1u);
    var sums = Sums();
    for (var k = share * STEP; k < params.depth; k += SPLIT_K * STEP) {
        sums = add_step(sums, tile.row, tile.column + across, k);
    }
$ if SPLIT_K > 1
    sums = add_other_shares(sums, invocation);
$ endif
    if share == 0u {
        finish(tile, 0u, across, results(sums));
    }
}
