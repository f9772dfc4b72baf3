"""Recurrent layers: a single op that runs all the time steps of an RNN, a GRU or an LSTM."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import LimitError
from gpuact._core.view import View
from gpuact._ops.node import Kind, Op, Value, full
from gpuact._ops.pointwise import Call
from gpuact._ops.routine import make_routine

Cell: TypeAlias = Literal["rnn", "gru", "lstm"]

GATES = {"rnn": 1, "gru": 3, "lstm": 4}
# The most time steps. A wide layer takes one or two dispatches per step, and its plan has to list
# them all.
MAX_STEPS = 2**20
# After the outputs, the node has scratch space for this many states, and then two step counters.
_STATES = 4


class Operands(NamedTuple):
    # (steps, batch, directions, gates * hidden): the inputs times their weights, plus the biases.
    projected: Value
    # (directions, gates * hidden, hidden): the recurrent weights, as floats or as 8-bit codes.
    weights: Value
    # (batch,): the length of each sequence. Outputs past that length are zero, and a reverse pass
    # starts at the sequence's own last step.
    lengths: Value
    # (directions, batch, hidden)
    initial_hidden: Value
    initial_cell: Value
    # (directions, 3 * hidden): an LSTM's peepholes, or a GRU's recurrent biases.
    per_unit: Value
    # (2, directions, gates * hidden): the scales and the zero points, if the weights are codes.
    quantization: Value


@dataclass(frozen=True)
class Recurrence(Op):
    """A recurrent layer, with ONNX's equations and gate order. A second direction runs backward.

    If the weights are quantised, each step also quantises the hidden state of the whole batch to 8
    bits before multiplying it by the weights.
    """

    kind = Kind.ROUTINE
    cell: Cell
    # For each direction, the activations that ONNX calls f, g and h. An RNN has only f, and a GRU
    # has f and g.
    activations: tuple[tuple[Call, ...], ...]
    reverse: bool
    # The input of each gate's activation is clamped to ±clip.
    clip: float
    input_forget: bool
    linear_before_reset: bool

    @property
    def label(self) -> str:
        return self.cell

    def needs_row_major(self, position: int) -> bool:
        """Keeps the row-major copy of the weights. Any strides work, but the copy is faster."""
        return Operands._fields[position] == "weights"


def recur(op: Recurrence, operands: Operands) -> tuple[Value, Value, Value]:
    """Returns the hidden state after every step, and the final hidden and cell states, as float32.

    A sequence of length 0 has final states of zero, as in ONNX Runtime.
    """
    steps, state = operands.projected.shape[0], operands.initial_hidden.shape
    size = operands.initial_hidden.size
    if steps > MAX_STEPS:
        raise LimitError(
            f"{op.label}: the sequence has {steps:,} steps, and the limit is {MAX_STEPS:,}. "
            "Run it in pieces, and start each piece from the final state of the one before."
        )
    if steps * size == 0:
        return full((steps, *state), 0, FLOAT32), full(state, 0, FLOAT32), full(state, 0, FLOAT32)
    node = make_routine(op, operands, ((steps + _STATES) * size + 2,)).node
    states = Value(node, View.row_major((steps + _STATES, *state)))
    # The kernel leaves the final hidden state in scratch state 0, and the cell state in state 2.
    return states.narrow(0, 0, steps), states.select(0, steps), states.select(0, steps + 2)
