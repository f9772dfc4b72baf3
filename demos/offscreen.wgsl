// The passes of the wgpu program in offscreen.py. Both bindings are one buffer of RGB floats.
const SIZE = vec2u(512, 256);

@group(0) @binding(0) var<storage, read_write> emitted: array<f32>;
@group(0) @binding(1) var<storage, read> shown: array<f32>;

fn first_channel(pixel: vec2u) -> u32 {
    return (pixel.y * SIZE.x + pixel.x) * 3u;
}

fn lamp(pixel: vec2u, centre: vec2f, colour: vec3f) -> vec3f {
    let away = vec2f(pixel) - centre;
    return colour * 8000.0 / (dot(away, away) + 60.0);
}

// Three lamps, far brighter than a screen can show.
@compute @workgroup_size(8, 8)
fn shine(@builtin(global_invocation_id) id: vec3u) {
    let light = lamp(id.xy, vec2f(150, 100), vec3f(1.0, 0.3, 0.1))
        + lamp(id.xy, vec2f(260, 165), vec3f(0.15, 0.8, 0.2))
        + lamp(id.xy, vec2f(370, 95), vec3f(0.1, 0.3, 1.0));
    for (var channel = 0u; channel < 3u; channel++) {
        emitted[first_channel(id.xy) + channel] = light[channel];
    }
}

// Makes one triangle that is large enough to cover the whole render target.
@vertex
fn cover(@builtin(vertex_index) corner: u32) -> @builtin(position) vec4f {
    return vec4f(vec2f(vec2u(corner & 1u, corner >> 1u)) * 4.0 - 1.0, 0.0, 1.0);
}

@fragment
fn show(@builtin(position) position: vec4f) -> @location(0) vec4f {
    let at = first_channel(vec2u(position.xy));
    return vec4f(shown[at], shown[at + 1u], shown[at + 2u], 1.0);
}
