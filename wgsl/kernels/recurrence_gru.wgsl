// The cell of a GRU, for recurrence.wgsl. Its gates are update, reset and candidate.
//
// If TWO_HALVES, the reset gate scales the hidden state before it is multiplied by the candidate's
// weights. The update gate is then saved between the halves in the CELL slot, which a GRU does not
// otherwise use. Without TWO_HALVES (ONNX's linear_before_reset), the reset gate scales the result
// of that multiplication instead.

const FIRST_UPDATE_GATE = select(0u, 2u, TWO_HALVES);

fn gate(number: u32, time: u32, at: Place, sum: f32) -> f32 {
    let bias = per_unit(at.direction, row_of(number, at));
    return activation_f(clipped(gate_input(number, time, at) + sum + bias), at.direction);
}

fn prepare(share: Share, step: u32) {
    multiply_state(share, step, hidden_before(step), vec2(0u, 2u), false);
}

fn reset_state(time: u32, at: Place, sums: vec4<f32>, hidden: f32) {
    set_state(CELL, at, gate(0u, time, at, sums.x));
    set_state(PREPARED, at, gate(1u, time, at, sums.y) * hidden);
}

fn update(time: u32, at: Place, sums: vec4<f32>, hidden: f32) -> f32 {
    var recurrent = sums.z + per_unit(at.direction, row_of(2u, at));
    var kept: f32;
    if TWO_HALVES {
        kept = state(CELL, at);
    } else {
        kept = gate(0u, time, at, sums.x);
        recurrent *= gate(1u, time, at, sums.y);
    }
    let candidate = activation_g(clipped(gate_input(2u, time, at) + recurrent), at.direction);
    return (1.0 - kept) * candidate + kept * hidden;
}
