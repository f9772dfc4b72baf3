"""Determinants, by Gaussian elimination with partial pivoting."""

import math
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import LimitError, ShapeError
from gpuact._ops.node import Kind, Op, Value, full, reshape
from gpuact._ops.pointwise import cast
from gpuact._ops.routine import make_routine

# The most rows in a matrix. Each row costs a dispatch, in which an invocation reads a whole column
# twice.
MAX_ORDER = 4096


@dataclass(frozen=True)
class Eliminate(Op):
    """One elimination step: shrinks each matrix by a row and a column, and keeps its determinant.

    The pivot is the element of largest magnitude in the first column, and the result is its Schur
    complement. To keep the determinant, the last column is multiplied by the pivot and by the sign
    of the row swap. The last column is used because no later search for a pivot reads it.
    """

    kind = Kind.ROUTINE

    @property
    def label(self) -> str:
        return "det"


def determinant(x: Value) -> Value:
    """Returns the determinant of each matrix on the last two axes, as float32."""
    if x.ndim < 2 or x.shape[-2] != x.shape[-1]:
        raise ShapeError(f"det: shape {x.shape} does not end in a square matrix.")
    lead, order = x.shape[:-2], x.shape[-1]
    if order > MAX_ORDER:
        raise LimitError(f"det: a matrix may have at most {MAX_ORDER:,} rows, not {order:,}.")
    if x.size == 0:
        return full(lead, 1, FLOAT32)
    stack = reshape(x, (math.prod(lead), order, order))
    for size in range(order - 1, 0, -1):
        stack = make_routine(Eliminate(), (stack,), (stack.shape[0], size, size))
    return cast(reshape(stack, lead), FLOAT32)
