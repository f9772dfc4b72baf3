"""The kernel of an RNN, GRU or LSTM layer, and the launches that run its time steps."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from gpuact._core.dtypes import FORMATS, is_float
from gpuact._core.errors import LimitError
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.routine import LOOP_BUDGET, define_reader, offset_of, signature_of
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, default_first, variants_for
from gpuact._ops.node import Node, Scalar, Value
from gpuact._ops.recurrence import GATES, Operands, Recurrence

# If a direction has at most this many recurrent weights (an LSTM of 181 units), one workgroup
# computes all its hidden units. Reading that many weights should take less time than the extra
# dispatch that each time step would otherwise need.
_SMALL_STATE = 2**17


class _Turn(NamedTuple):
    """What one launch does.

    It initialises the state if `starts`, and then runs `steps` time steps. `prepares` and `updates`
    select the first and the second half of each step (see recurrence.wgsl).
    """

    starts: bool
    steps: int
    prepares: bool = True
    updates: bool = True


@dataclass(frozen=True)
class Steps(Variant):
    invocations: int
    # How many invocations share the dot products of one hidden unit.
    per_unit: int
    # Batch items in a workgroup. They share each load of the weights.
    items: int
    # Whether one workgroup computes all the hidden units. It then never waits for another
    # workgroup, so one launch can run many time steps.
    whole: bool

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and isinstance(anchor.op, Recurrence)
        op, operands, params = anchor.op, Operands(*anchor.inputs), shader.params
        steps, (directions, batch, hidden) = operands.projected.shape[0], _state_shape(anchor)
        rounds_state = not is_float(operands.weights.dtype)
        two_halves = rounds_state or (op.cell == "gru" and not op.linear_before_reset)
        units = hidden if self.whole else self.invocations // self.per_unit
        result = shader.bind(anchor, write=True)
        _define_operands(shader, op, operands)
        shader.constants(INVOCATIONS=self.invocations, PER_UNIT=self.per_unit, ITEMS=self.items)
        shader.constants(GATES=GATES[op.cell], QUANTIZED=rounds_state, TWO_HALVES=two_halves)
        params.words(all_steps=steps, directions=directions, batch=batch, hidden=hidden)
        params.words(units=units, reverse=op.reverse, input_forget=op.input_forget)
        params.number(op.clip, "clip")
        workgroups = directions * ceil_div(batch, self.items) * ceil_div(hidden, units)
        cost = units * GATES[op.cell] * self.items * (2 * hidden + STEP_COST)

        @cache
        def launches(turn: _Turn, parity: int) -> list[Launch]:
            params.words(parity=parity, **turn._asdict())
            # A launch that only rounds the hidden state needs one workgroup for each direction.
            count = directions if rounds_state and not (turn.starts or turn.updates) else workgroups
            work = cost * max(turn.steps, 1)
            return shader.launches("recurrence.wgsl", count, work, result=result, cell=op.cell)

        most = self._steps_in_a_launch(op, units, hidden, batch * hidden if rounds_state else 0)
        if self.whole:
            turns = [_Turn(not first, min(most, steps - first)) for first in range(0, steps, most)]
        else:
            halves = [_Turn(False, 1, updates=False)] * two_halves + [_Turn(False, 1, False)]
            turns = [_Turn(True, 0), *halves * steps]
        return [launch for index, turn in enumerate(turns) for launch in launches(turn, index % 2)]

    def _steps_in_a_launch(self, op: Recurrence, units: int, hidden: int, rounded: int) -> int:
        """The most time steps that one launch can run within an invocation's LOOP_BUDGET.

        `rounded` is the number of state elements that each step quantises, or 0 for float weights.
        """
        rounds = ceil_div(units * self.per_unit, self.invocations)
        in_a_round = ceil_div(hidden, 4 * self.per_unit) + self.items * (self.per_unit + 2) + 4
        iterations = 2 * (rounds * in_a_round + ceil_div(rounded, self.invocations)) + 16
        if iterations > LOOP_BUDGET:
            raise LimitError(
                f"{op.label}: with quantised weights, a hidden state of {rounded:,} elements "
                "(batch size times hidden size) is too large. Use a smaller batch."
            )
        return LOOP_BUDGET // iterations


def _state_shape(anchor: Node) -> tuple[int, ...]:
    return Operands(*anchor.inputs).initial_hidden.shape


def _define_operands(shader: Shader, op: Recurrence, operands: Operands) -> None:
    define_reader(shader, "projected", "time item direction row", operands.projected)
    define_reader(shader, "length_of", "item", operands.lengths)
    define_reader(shader, "initial_hidden", "direction item unit", operands.initial_hidden)
    define_reader(shader, "initial_cell", "direction item unit", operands.initial_cell)
    define_reader(shader, "per_unit", "direction row", operands.per_unit)
    define_reader(shader, "quantization", "which direction row", operands.quantization)
    # Bind the weights last. Another operand in the same buffer would rule out vec4 loads, and that
    # must be known before `weights4` is generated.
    _define_weights(shader, operands.weights)
    for name, calls in zip("fgh", zip(*op.activations)):
        each = [
            f"{call.function}({', '.join(['x', *map(shader.params.number, call.arguments)])})"
            for call in dict.fromkeys(calls)
        ]
        chosen = each[0] if len(each) == 1 else f"select({each[0]}, {each[1]}, direction == 1u)"
        shader.function(f"activation_{name}(x: f32, direction: u32) -> f32", chosen)


def _define_weights(shader: Shader, weights: Value) -> None:
    """Generate `weights4`, which uses a single vec4 load if the rows are aligned."""
    axes, (node, (shape, strides, offset)) = "direction row k", weights
    signature = signature_of("weights4", axes, "vec4<f32>")
    as_floats = "{}" if is_float(node.dtype) else "codes_as_floats({})"
    if not isinstance(node.op, Scalar):
        aligned = strides[2] == 1 and all(n % 4 == 0 for n in (offset, shape[2], *strides[:2]))
        buffer = shader.bind(node, vec4=aligned)
        if shader.uses_vec4(node):
            loaded = f"{buffer}_read4({offset_of(shader, weights, axes)})"
            shader.function(signature, as_floats.format(loaded))
            return
    define_reader(shader, "weight", axes, weights)
    each = ", ".join(f"weight(direction, row, k + {n}u)" for n in range(4))
    loaded = f"{FORMATS[node.dtype].register4}({each})"
    shader.function(signature, f"within_row({as_floats.format(loaded)}, k)")


# For each kernel family: (invocations, per_unit) with `whole=False`, and then with `whole=True`.
_SIZES = {"gpu": ((256, 32), (256, 4)), "software": ((32, 1), (32, 1))}


@variants_for(Recurrence)
def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    weights, (directions, batch, _) = Operands(*anchor.inputs).weights, _state_shape(anchor)
    # With quantised weights, each step quantises the hidden state by its range over the whole
    # batch. A `whole` workgroup must therefore hold every batch item.
    least_items = 1 if is_float(weights.dtype) else batch
    whole = weights.size <= directions * _SMALL_STATE and least_items <= 4
    every = [
        Steps(*sizes[is_whole], items, is_whole)
        for sizes in _SIZES.values()
        for is_whole in {False, whole}
        for items in (1, 4)
        if items >= least_items or not is_whole
    ]
    # Four items in a workgroup share their loads, but make fewer workgroups. With `whole`, there
    # are so few workgroups that a GPU has idle cores, so it groups items only in a large batch.
    crowded = batch >= (128 if whole and capabilities.family == "gpu" else 3)
    items = 4 if crowded or least_items > 1 else 1
    return default_first(Steps(*_SIZES[capabilities.family][whole], items, whole), every)
