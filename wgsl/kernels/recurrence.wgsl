// Time steps of an RNN, GRU or LSTM layer. A workgroup computes `params.units` hidden units for
// ITEMS batch items in one direction, and PER_UNIT invocations share each unit's dot products. If
// one workgroup has all the units, a launch runs many steps. Otherwise each step needs its own
// launch, because the next step reads what every workgroup wrote.
//
// If TWO_HALVES, a step first calls `prepare`, which writes a modified hidden state, and then
// multiplies that state by the weights. A GRU applies its reset gate this way, and a quantised LSTM
// rounds its state.
//
// The cell's file, included at the end, defines `prepare` if the cell needs it. It also defines
// `update`, which returns a unit's new hidden state from the dot products of its gates, and
// FIRST_UPDATE_GATE, the first gate whose dot product `update` needs.
//
// gpuact/_kernels/recurrence.py generates a reader for each of the op's operands (see
// gpuact/_ops/recurrence.py); `weights4(direction, row, k)`, which reads four weights of a row; and
// `activation_f(x, direction)`, with `activation_g` and `activation_h` if the cell has them.

// The result buffer holds the hidden state of every step, then SLOTS scratch states, then two step
// counters. These constants number the scratch states. The hidden state alternates between slots 0
// and 1, and ends in slot 0.
const HIDDEN = 0u;
const CELL = 2u;
const PREPARED = 3u;
const SLOTS = 4u;

// The coordinates of one element of a state.
struct Place {
    direction: u32,
    item: u32,
    unit: u32,
}

// An invocation's index, and the first state element that its workgroup computes.
struct Share {
    invocation: u32,
    first: Place,
}

var<workgroup> partial_sums: array<vec4<f32>, ITEMS * INVOCATIONS>;

fn output_offset(time: u32, at: Place) -> u32 {
    return ((time * params.directions + at.direction) * params.batch + at.item) * params.hidden + at.unit;
}

fn state(slot: u32, at: Place) -> f32 {
    return {{ result }}_read(output_offset(params.all_steps + slot, at));
}

fn set_state(slot: u32, at: Place, value: f32) {
    {{ result }}_write(output_offset(params.all_steps + slot, at), value);
}

// The slot that holds the hidden state before `step`.
fn hidden_before(step: u32) -> u32 {
    return HIDDEN + (params.all_steps - step) % 2u;
}

fn steps_of(item: u32) -> u32 {
    return min(length_of(item).x, params.all_steps);
}

// The position in the sequence that a step processes. A reversed direction counts down from the
// item's own length. Steps past that length are not reversed: they write the zero padding at the
// end.
fn time_of(step: u32, at: Place) -> u32 {
    let steps = steps_of(at.item);
    return select(step, steps - 1u - step, (step < steps) & (at.direction + params.reverse != 0u));
}

fn row_of(gate: u32, at: Place) -> u32 {
    return gate * params.hidden + at.unit;
}

fn gate_input(gate: u32, time: u32, at: Place) -> f32 {
    return projected(time, at.item, at.direction, row_of(gate, at));
}

fn clipped(x: f32) -> f32 {
    return clip_value(x, -params.clip, params.clip);
}

// ONNX's Affine activation, which only the generated `activation_f`, `_g` and `_h` call.
fn affine(x: f32, alpha: f32, beta: f32) -> f32 {
    return alpha * x + beta;
}

fn within_row(values: vec4<f32>, k: u32) -> vec4<f32> {
    return select(vec4(0.0), values, k + XYZW < vec4(params.hidden));
}

fn codes_as_floats(codes: Int4) -> vec4<f32> {
    return vec4<f32>(bitcast<vec4<i32>>(vec4(codes.x.x, codes.y.x, codes.z.x, codes.w.x)));
}

fn state4(slot: u32, direction: u32, item: u32, k: u32) -> vec4<f32> {
    let i = output_offset(params.all_steps + slot, Place(direction, item, k));
    let values = vec4({{ result }}_read(i), {{ result }}_read(i + 1u), {{ result }}_read(i + 2u), {{ result }}_read(i + 3u));
    return within_row(values, k);
}

// Four weights of a gate, or zeros if the gate is outside the range [gates.x, gates.y). Callers
// pass constants for `gate` and `gates`, so the test compiles away.
fn gate_weights(gate: u32, gates: vec2<u32>, at: Place, k: u32) -> vec4<f32> {
    if (gate < gates.x) | (gate >= gates.y) {
        return vec4(0.0);
    }
    let weights = weights4(at.direction, row_of(gate, at), k);
    if QUANTIZED {
        let zero_point = quantization(1u, at.direction, row_of(gate, at));
        return (weights - zero_point) * quantization(0u, at.direction, row_of(gate, at));
    }
    return weights;
}

// This invocation's share of the dot products of a unit's weights with the state in `slot`: the
// terms in every PER_UNIT-th vec4 of the state. The result has a vec4 for each batch item from
// `at.item` on, with a component for each gate.
fn gate_sums(slot: u32, gates: vec2<u32>, at: Place, lane: u32) -> array<vec4<f32>, ITEMS> {
    var sums = array<vec4<f32>, ITEMS>();
    for (var k = 4u * lane; k < params.hidden; k += 4u * PER_UNIT) {
        let block = transpose(mat4x4(
            gate_weights(0u, gates, at, k),
            gate_weights(1u, gates, at, k),
            gate_weights(2u, gates, at, k),
            gate_weights(3u, gates, at, k),
        ));
$ for n in range(ITEMS)
        sums[{{ n }}] = add_products(sums[{{ n }}], state4(slot, at.direction, at.item + {{ n }}u, k), block);
$ endfor
    }
    return sums;
}

// Multiplies the state in `slot` by the weights of the gates in the range `gates`, and calls
// `finish` with the sums of each item and unit.
fn multiply_state(share: Share, step: u32, slot: u32, gates: vec2<u32>, is_last_half: bool) {
    let lane = share.invocation % PER_UNIT;
    for (var done = 0u; done < params.units; done += INVOCATIONS / PER_UNIT) {
        let unit = share.first.unit + done + share.invocation / PER_UNIT;
        var at = Place(share.first.direction, share.first.item, min(unit, params.hidden - 1u));
        var sums = gate_sums(slot, gates, at, lane);
        if PER_UNIT > 1u {
            workgroupBarrier();
            for (var n = 0u; n < ITEMS; n++) {
                partial_sums[n * INVOCATIONS + share.invocation] = sums[n];
            }
            workgroupBarrier();
        }
        let items = select(0u, min(ITEMS, params.batch - at.item), unit < params.hidden);
        for (var n = lane; n < items; n += PER_UNIT) {
            at.item = share.first.item + n;
            if PER_UNIT > 1u {
                finish(step, at, team_total(n * INVOCATIONS + share.invocation - lane), is_last_half);
            } else {
                finish(step, at, sums[n], is_last_half);
            }
        }
    }
}

fn team_total(first: u32) -> vec4<f32> {
    var total = vec4(0.0);
    for (var lane = 0u; lane < PER_UNIT; lane++) {
        total += partial_sums[first + lane];
    }
    return total;
}

// Completes a step for one unit, given its gates' dot products. An item whose sequence has ended
// keeps its state, and outputs 0.
fn finish(step: u32, at: Place, sums: vec4<f32>, is_last_half: bool) {
    let time = time_of(step, at);
    var hidden = state(hidden_before(step), at);
$ if cell == "gru"
    if !is_last_half {
        reset_state(time, at, sums, hidden);
        return;
    }
$ endif
    let is_live = step < steps_of(at.item);
    if is_live {
        hidden = update(time, at, sums, hidden);
    }
    set_state(hidden_before(step + 1u), at, hidden);
    {{ result }}_write(output_offset(time, at), select(0.0, hidden, is_live));
}

// Copies the initial states into their slots.
fn start(share: Share) {
    let items = min(ITEMS, params.batch - share.first.item);
    let units = min(params.units, params.hidden - share.first.unit);
    for (var i = share.invocation; i < items * units; i += INVOCATIONS) {
        let at = Place(share.first.direction, share.first.item + i / units, share.first.unit + i % units);
        let has_steps = steps_of(at.item) > 0u;
        set_state(hidden_before(0u), at, select(0.0, initial_hidden(at.direction, at.item, at.unit), has_steps));
        set_state(CELL, at, select(0.0, initial_cell(at.direction, at.item, at.unit), has_steps));
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = params.first_workgroup + workgroup.x;
    let tile = number / params.directions;
    let item_tiles = (params.batch + ITEMS - 1u) / ITEMS;
    let first = Place(number % params.directions, tile % item_tiles * ITEMS, tile / item_tiles * params.units);
    let share = Share(invocation, first);

    // The step number is kept on the device, so that all steps can reuse the same launches. A
    // launch reads one counter and writes the other, because its workgroups may run in any order.
    let counters = output_offset(params.all_steps + SLOTS, Place());
    let first_step = select(u32({{ result }}_read(counters + params.parity)), 0u, params.starts != 0u);
    if (number == 0u) & (invocation == 0u) {
        {{ result }}_write(counters + 1u - params.parity, f32(first_step + params.steps * params.updates));
    }
    if params.starts != 0u {
        start(share);
    }
    for (var taken = 0u; taken < params.steps; taken++) {
        let step = first_step + taken;
        storageBarrier();
$ if TWO_HALVES
        if params.prepares != 0u {
            prepare(share, step);
        }
        storageBarrier();
$ endif
        if params.updates != 0u {
            let slot = select(hidden_before(step), PREPARED, TWO_HALVES);
            multiply_state(share, step, slot, vec2(FIRST_UPDATE_GATE, GATES), true);
        }
    }
}

$ include "recurrence_" ~ cell ~ ".wgsl"
