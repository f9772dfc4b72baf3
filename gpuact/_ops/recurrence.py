"""Recurrent layers: one routine that walks all the steps of an RNN, a GRU or an LSTM."""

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
# A wide layer takes a launch or two for each step, and its plan lists them all.
MAX_STEPS = 2**20
# After the outputs, the node holds these many states' worth of scratch, and then two counters.
_STATES = 4


class Operands(NamedTuple):
    # (steps, batch, directions, gates * hidden): the inputs times their weights, with the biases.
    projected: Value
    # (directions, gates * hidden, hidden), as floats or as 8-bit codes.
    weights: Value
    # (batch,). An item's outputs are zero from its length on, and in reverse it starts there.
    lengths: Value
    # (directions, batch, hidden)
    initial_hidden: Value
    initial_cell: Value
    # (directions, 3 * hidden): an LSTM's peepholes, or a GRU's recurrent biases.
    per_unit: Value
    # (2, directions, gates * hidden): the scales, then the zero points, of weights that are codes.
    quantization: Value


@dataclass(frozen=True)
class Recurrence(Op):
    """The equations, and the order of the gates, are ONNX's. The second direction runs backward.

    If the weights are codes, each step rounds the batch's hidden state to 8 bits for its product.
    """

    kind = Kind.ROUTINE
    cell: Cell
    # For each direction: f, and as many of g and h as the cell has.
    activations: tuple[tuple[Call, ...], ...]
    reverse: bool
    # A bound on the size of what goes into a gate's activation.
    clip: float
    input_forget: bool
    linear_before_reset: bool

    @property
    def label(self) -> str:
        return self.cell

    def needs_row_major(self, position: int) -> bool:
        """Any strides work, but a copy of the weights was made to speed up every step."""
        return Operands._fields[position] == "weights"


def recur(op: Recurrence, operands: Operands) -> tuple[Value, Value, Value]:
    """The hidden state after each step, and the last hidden and cell states, as float32.

    The last states of an item of no steps are zero, as in ONNX Runtime.
    """
    steps, state = operands.projected.shape[0], operands.initial_hidden.shape
    size = operands.initial_hidden.size
    if steps > MAX_STEPS:
        raise LimitError(
            f"{op.label}: it has {steps:,} steps, and the limit is {MAX_STEPS:,}. "
            "Run it in pieces, and pass the state on."
        )
    if steps * size == 0:
        return full((steps, *state), 0, FLOAT32), full(state, 0, FLOAT32), full(state, 0, FLOAT32)
    node = make_routine(op, operands, ((steps + _STATES) * size + 2,)).node
    states = Value(node, View.row_major((steps + _STATES, *state)))
    return states.narrow(0, 0, steps), states.select(0, steps), states.select(0, steps + 2)
