// The cell of a plain RNN, for recurrence.wgsl.

const FIRST_UPDATE_GATE = 0u;

fn update(time: u32, at: Place, sums: vec4<f32>, hidden: f32) -> f32 {
    return activation_f(clipped(gate_input(0u, time, at) + sums.x), at.direction);
}
