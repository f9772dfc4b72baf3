// The kernel for fused pointwise ops. Each workgroup covers a contiguous range of flat indices, and
// each invocation processes VECTORS vec4s of that range.
//
// gpuact/_kernels/pointwise.py generates `compute4(i)`, which loads, computes and stores elements i
// to i + 3. All its loads come before its stores, so an output may overwrite an input.

const STRIDE = INVOCATIONS * 4u;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let start = (params.first_workgroup + workgroup.x) * STRIDE * VECTORS;
    let end = min(start + STRIDE * VECTORS, params.count);
    let first = start + invocation * 4u;
$ if VECTORS == 1
    if first < end {
        compute4(first);
    }
$ else
    for (var i = first; i < end; i += STRIDE) {
        compute4(i);
    }
$ endif
}
