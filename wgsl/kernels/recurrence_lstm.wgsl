// The cell of an LSTM, for recurrence.wgsl. Its gates are input, output, forget and candidate.

const FIRST_UPDATE_GATE = 0u;

fn gate(number: u32, time: u32, at: Place, sum: f32, cell: f32) -> f32 {
    let peephole = times_parameter(per_unit(at.direction, row_of(number, at)), cell);
    return activation_f(clipped(gate_input(number, time, at) + sum + peephole), at.direction);
}

fn update(time: u32, at: Place, sums: vec4<f32>, hidden: f32) -> f32 {
    let before = state(CELL, at);
    let admitted = gate(0u, time, at, sums.x, before);
    let kept = select(gate(2u, time, at, sums.z, before), 1.0 - admitted, params.input_forget != 0u);
    let candidate = activation_g(clipped(gate_input(3u, time, at) + sums.w), at.direction);
    let cell = kept * before + admitted * candidate;
    set_state(CELL, at, cell);
    // As in ONNX Runtime, `clip` is not applied to the input of `activation_h`.
    return gate(1u, time, at, sums.y, cell) * activation_h(cell, at.direction);
}

// Used only with quantised weights. It rounds one direction's hidden state to 256 levels, as
// DynamicQuantizeLinear does: the levels span the state's range, extended to include zero. One
// workgroup handles the whole batch.
fn prepare(share: Share, step: u32) {
    let own = share.invocation;
    let count = params.batch * params.hidden;
    // (-minimum, maximum) of the state, each at least zero.
    var reach = vec2(0.0);
    for (var i = own; i < count; i += INVOCATIONS) {
        let at = Place(share.first.direction, i / params.hidden, i % params.hidden);
        let x = select(0.0, state(hidden_before(step), at), step <= steps_of(at.item));
        reach = max(reach, vec2(-x, x));
    }
    workgroupBarrier();
    partial_sums[own] = vec4(reach, reach);
    workgroupBarrier();
    for (var gap = INVOCATIONS / 2u; gap > 0u; gap /= 2u) {
        if own < gap {
            partial_sums[own] = max(partial_sums[own], partial_sums[own + gap]);
        }
        workgroupBarrier();
    }
    reach = partial_sums[0].xy;
    let scale = select((reach.x + reach.y) / 255.0, 1.0, is_zero(reach.x + reach.y));
    let zero_point = round(reach.x / scale);
    for (var i = own; i < count; i += INVOCATIONS) {
        let at = Place(share.first.direction, i / params.hidden, i % params.hidden);
        let level = round(state(hidden_before(step), at) / scale);
        set_state(PREPARED, at, clip_value(level, -zero_point, 255.0 - zero_point) * scale);
    }
}
