// The plain wgpu kernels that gpuact's overhead is measured against.

@group(0) @binding(0) var<storage, read> source: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read_write> result: array<vec4<f32>>;

@compute @workgroup_size(256)
fn copy(@builtin(global_invocation_id) id: vec3<u32>) {
    result[id.x] = source[id.x];
}

@compute @workgroup_size(256)
fn relu(@builtin(global_invocation_id) id: vec3<u32>) {
    result[id.x] = max(source[id.x], vec4(0.0));
}

const SIDE = 512u;

@group(0) @binding(0) var<storage, read> matrix: array<f32>;
@group(0) @binding(1) var<storage, read_write> square: array<f32>;

// Each invocation computes one element of the result.
@compute @workgroup_size(256)
fn naive_matmul(@builtin(global_invocation_id) id: vec3<u32>) {
    var sum = 0.0;
    for (var k = 0u; k < SIDE; k++) {
        sum += matrix[id.x / SIDE * SIDE + k] * matrix[k * SIDE + id.x % SIDE];
    }
    square[id.x] = sum;
}
