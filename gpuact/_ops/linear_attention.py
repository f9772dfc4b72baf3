"""Linear attention: each head keeps a matrix, which every token decays, writes to and reads."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import LimitError
from gpuact._core.view import View
from gpuact._ops.node import Kind, Op, Value, full
from gpuact._ops.routine import make_routine

# The kernel keeps a column of the state in its invocations' registers.
MAX_KEY_SIZE = 512
# Queries that read one head. With the above, this bounds an invocation's loops for a token.
MAX_GROUP = 64


class Operands(NamedTuple):
    """Where queries or keys have fewer heads than there are to serve, neighbours share one."""

    # (batch, tokens, heads, size)
    query: Value
    key: Value
    value: Value
    # (batch, tokens, value heads, key size): what each row of the state is multiplied by.
    retention: Value
    # (batch, tokens, value heads): what each write is multiplied by.
    rate: Value
    # (batch, value heads, key size, value size)
    state: Value

    @property
    def group(self) -> int:
        """How many outputs each head gives."""
        return max(self.query.shape[2] // self.value.shape[2], 1)


@dataclass(frozen=True)
class LinearAttention(Op):
    """The node holds the outputs, and then the last state, or the state after every token."""

    kind = Kind.ROUTINE
    scale: float
    # The delta rule writes only what the state does not already give for the key.
    delta: bool
    keeps_every_state: bool

    @property
    def label(self) -> str:
        return "linear_attention"


def linear_attention(op: LinearAttention, operands: Operands) -> tuple[Value, Value]:
    """As float32: (batch, tokens, heads, value size), and the kept states, along a new axis 0."""
    batch, tokens, heads, size = operands.value.shape
    if operands.key.shape[3] > MAX_KEY_SIZE or operands.group > MAX_GROUP:
        raise LimitError(
            f"{op.label}: a head may have keys of {MAX_KEY_SIZE} numbers and {MAX_GROUP} queries, "
            f"not {operands.key.shape[3]} and {operands.group}."
        )
    outputs = (batch, tokens, heads * operands.group, size)
    states = (tokens if op.keeps_every_state else min(tokens, 1), *operands.state.shape)
    if operands.value.size == 0:
        return full(outputs, 0, FLOAT32), full(states, 0, FLOAT32)
    start = math.prod(outputs)
    node = make_routine(op, operands, (start + math.prod(states),)).node
    return Value(node, View.row_major(outputs)), Value(node, View.row_major(states, start))
