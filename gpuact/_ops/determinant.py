"""Determinants, by Gaussian elimination with partial pivoting."""

import math
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import LimitError, ShapeError
from gpuact._ops.node import Kind, Op, Value, full, reshape
from gpuact._ops.pointwise import cast
from gpuact._ops.routine import make_routine

# Each row takes a dispatch, in which an invocation walks a whole column twice.
MAX_ORDER = 4096


@dataclass(frozen=True)
class Eliminate(Op):
    """From a stack of matrices to smaller ones, by a row and a column, of the same determinants.

    Each is the Schur complement of the first column's largest element. That pivot, with the sign of
    its swap, scales the last column, which no search for a pivot looks at.
    """

    kind = Kind.ROUTINE

    @property
    def label(self) -> str:
        return "det"


def determinant(x: Value) -> Value:
    """Of each matrix on the last two axes, as float32."""
    if x.ndim < 2 or x.shape[-2] != x.shape[-1]:
        raise ShapeError(f"det: shape {x.shape} does not end in a square matrix.")
    lead, order = x.shape[:-2], x.shape[-1]
    if order > MAX_ORDER:
        raise LimitError(f"det: a matrix may have {MAX_ORDER:,} rows, not {order:,}.")
    if x.size == 0:
        return full(lead, 1, FLOAT32)
    stack = reshape(x, (math.prod(lead), order, order))
    for size in range(order - 1, 0, -1):
        stack = make_routine(Eliminate(), (stack,), (stack.shape[0], size, size))
    return cast(reshape(stack, lead), FLOAT32)
