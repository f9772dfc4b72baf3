"""Linear attention, in which each head keeps a state matrix instead of all past keys and values.

For each token, the state decays, the token's key and value are added to it, and the token's query
reads from it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import LimitError
from gpuact._core.view import View
from gpuact._ops.node import Kind, Op, Value, full
from gpuact._ops.routine import make_routine

# The kernel keeps a whole column of the state in registers, which limits the size of a key.
MAX_KEY_SIZE = 512
# The most query heads per state. With MAX_KEY_SIZE, this bounds the loop iterations per token.
MAX_GROUP = 64


class Operands(NamedTuple):
    """The inputs of `LinearAttention`. There is one state for each value head.

    If there are fewer query or key heads than value heads, consecutive value heads share one.
    """

    # (batch, tokens, heads, size)
    query: Value
    key: Value
    value: Value
    # (batch, tokens, value heads, key size): the decay factor for each row of the state.
    retention: Value
    # (batch, tokens, value heads): the factor for each update of the state.
    rate: Value
    # (batch, value heads, key size, value size)
    state: Value

    @property
    def group(self) -> int:
        """The number of output heads per value head."""
        return max(self.query.shape[2] // self.value.shape[2], 1)


@dataclass(frozen=True)
class LinearAttention(Op):
    """Runs linear attention over all tokens.

    The node is flat. It holds the outputs, followed by the final state or, if `keeps_every_state`,
    by the state after each token.
    """

    kind = Kind.ROUTINE
    scale: float
    # Whether to use the delta rule, which updates the state with the difference between the value
    # and what the state already gives for the key.
    delta: bool
    keeps_every_state: bool

    @property
    def label(self) -> str:
        return "linear_attention"


def linear_attention(op: LinearAttention, operands: Operands) -> tuple[Value, Value]:
    """Returns the outputs and the kept states, both as float32.

    The outputs are (batch, tokens, heads, value size). The states are stacked along a new axis 0.
    """
    batch, tokens, heads, size = operands.value.shape
    if operands.key.shape[3] > MAX_KEY_SIZE or operands.group > MAX_GROUP:
        raise LimitError(
            f"{op.label}: the key size is {operands.key.shape[3]}, with {operands.group} query "
            f"heads for each value head. The limits are {MAX_KEY_SIZE} and {MAX_GROUP}."
        )
    outputs = (batch, tokens, heads * operands.group, size)
    states = (tokens if op.keeps_every_state else min(tokens, 1), *operands.state.shape)
    if operands.value.size == 0:
        return full(outputs, 0, FLOAT32), full(states, 0, FLOAT32)
    start = math.prod(outputs)
    node = make_routine(op, operands, (start + math.prod(states),)).node
    return Value(node, View.row_major(outputs)), Value(node, View.row_major(states, start))
