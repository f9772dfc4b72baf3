// Linear attention over a range of tokens. Each head has a state matrix, which every token decays,
// updates and then reads. The columns of that matrix are independent of each other. So PER_COLUMN
// invocations keep one column in registers for the whole launch, with ROWS elements in each
// invocation.
//
// gpuact/_kernels/linear_attention.py generates a reader for each of the op's operands (see
// gpuact/_ops/linear_attention.py).

const COLUMNS = INVOCATIONS / PER_COLUMN;

struct Place {
    item: u32,
    head: u32,
    column: u32,
    // The first of the invocation's rows.
    row: u32,
}

var<workgroup> partial_sums: array<f32, INVOCATIONS>;

// The sum over the invocations that share a column.
fn column_total(own: f32, invocation: u32) -> f32 {
    if PER_COLUMN == 1u {
        return own;
    }
    workgroupBarrier();
    partial_sums[invocation] = own;
    workgroupBarrier();
    var total = 0.0;
    for (var part = 0u; part < PER_COLUMN; part++) {
        total += partial_sums[part * COLUMNS + invocation % COLUMNS];
    }
    return total;
}

// x, or 0 if `row` is past the state's last row, as it may be for the last invocations of a column.
fn within_state(x: f32, row: u32) -> f32 {
    return select(0.0, x, (PER_COLUMN == 1u) | (row < params.key_size));
}

// The offset in the result buffer of an element of the state after `token`.
fn state_offset(token: u32, at: Place, row: u32) -> u32 {
    let outputs = params.batch * params.tokens * params.heads * params.group;
    let matrix = (select(0u, token, EVERY_STATE) * params.batch + at.item) * params.heads + at.head;
    return (outputs + matrix * params.key_size + row) * params.size + at.column;
}

// An element of the state before `token`: the initial state, or what the previous launch stored.
fn state_before(token: u32, at: Place, row: u32) -> f32 {
    let kept = {{ result }}_read(state_offset(token - 1u, at, row));
    return select(kept, initial_state(at.item, at.head, row, at.column), token == 0u);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let number = params.first_workgroup + workgroup.x;
    let tiles = (params.size + COLUMNS - 1u) / COLUMNS;
    let column = number % tiles * COLUMNS + invocation % COLUMNS;
    let at = Place(number / tiles / params.heads, number / tiles % params.heads, column, invocation / COLUMNS * ROWS);
    let key_head = at.head / params.heads_per_key;

    var state: array<f32, ROWS>;
    for (var n = 0u; n < ROWS; n++) {
        state[n] = state_before(params.first_token, at, at.row + n);
    }
    for (var token = params.first_token; token < params.end_token; token++) {
        var recalled = 0.0;
        for (var n = 0u; n < ROWS; n++) {
            state[n] *= retention(at.item, token, at.head, at.row + n);
            recalled += within_state(state[n] * key(at.item, token, key_head, at.row + n), at.row + n);
        }
        var written = value(at.item, token, at.head, column);
        if DELTA {
            written = rate(at.item, token, at.head) * (written - column_total(recalled, invocation));
        }
        let is_kept = (EVERY_STATE | (token + 1u == params.end_token)) & (column < params.size);
        for (var n = 0u; n < ROWS; n++) {
            state[n] += key(at.item, token, key_head, at.row + n) * written;
            if is_kept & (at.row + n < params.key_size) {
                {{ result }}_write(state_offset(token, at, at.row + n), state[n]);
            }
        }
        for (var member = 0u; member < params.group; member++) {
            let head = at.head * params.group + member;
            let query_head = head / params.outputs_per_query;
            var sum = 0.0;
            for (var n = 0u; n < ROWS; n++) {
                sum += within_state(state[n] * query(at.item, token, query_head, at.row + n), at.row + n);
            }
            sum = column_total(sum, invocation);
            if (at.row == 0u) & (column < params.size) {
                let output = (at.item * params.tokens + token) * params.heads * params.group + head;
                {{ result }}_write(output * params.size + column, sum * params.scale);
            }
        }
    }
}
