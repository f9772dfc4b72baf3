"""Softmax and standardisation: ops that reduce a row, then use the result on all its elements."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.numbers import Variable
from gpuact._core.view import inverse_order
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.node import Kind, Node, Op, Value, copy, make, reshape
from gpuact._ops.pointwise import (
    add,
    apply,
    cast,
    divide,
    multiply,
    require_float,
    subtract,
)
from gpuact._ops.reduce import accumulate, mean


@dataclass(frozen=True)
class Softmax(Op):
    """Softmax or log-softmax along the last axis, which has `length` elements.

    If the rows are too long for one kernel, the `legalize` pass splits them into parts of `span`
    elements, and adds their `SoftmaxSpans` as a second input.
    """

    kind = Kind.REDUCTION
    length: int
    log: bool
    span: int | None = None

    @property
    def label(self) -> str:
        return "log_softmax" if self.log else "softmax"

    @property
    def passes(self) -> int:
        return 1 if self.span else 3

    def needs_buffer(self, position: int) -> bool:
        return position == 1

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        y, last = node.value, (grad.ndim - 1,)
        if self.log:
            return subtract(grad, multiply(apply("exp", y), accumulate("sum", grad, last, True)))
        return multiply(y, subtract(grad, accumulate("sum", multiply(grad, y), last, True)))


@dataclass(frozen=True)
class SoftmaxSpans(Op):
    """The first step of a softmax over long rows. The node's shape is (spans, rows, 3).

    A row is cut into spans of `span` elements. Each gives three numbers: its maximum, the count of
    elements that equal the maximum, and the sum of exp(x − maximum) over the other elements.
    """

    kind = Kind.REDUCTION
    length: int
    span: int

    @property
    def label(self) -> str:
        return "softmax sums"

    @property
    def passes(self) -> int:
        return 2


@dataclass(frozen=True)
class Standardize(Op):
    """Divides each row by its root mean square. If `centred`, it subtracts the row's mean first."""

    kind = Kind.REDUCTION
    length: int
    eps: float | Variable
    centred: bool

    @property
    def label(self) -> str:
        return "layer_norm" if self.centred else "rms_norm"

    @property
    def passes(self) -> int:
        return 3 if self.centred else 2

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        y, last = node.value, (grad.ndim - 1,)
        x = cast(node.inputs[0], FLOAT32)
        shifted = subtract(x, x.narrow(x.ndim - 1, 0, 1)) if self.centred else x
        # Recover spread = sqrt(variance + eps) with one reduction. The mean of x·y is
        # m = variance / spread, so spread is the positive root of spread² − m · spread − eps = 0.
        half = multiply(mean(multiply(shifted, y), last, True), 0.5)
        spread = add(half, apply("sqrt", add(multiply(half, half), self.eps)))
        free = subtract(grad, multiply(y, mean(multiply(grad, y), last, True)))
        return divide(subtract(free, mean(grad, last, True)) if self.centred else free, spread)


def _by_rows(x: Value, axes: Sequence[int], rewrite: Callable[[Value], Value]) -> Value:
    """Flattens `axes` into one last axis, applies `rewrite`, and restores the shape of `x`.

    The result has the same memory order as `x`.
    """
    memory_order = x.view.memory_order()
    order = sorted(memory_order, key=lambda axis: axis in axes)
    rows = x.permute(order)
    flat = (*rows.shape[: x.ndim - len(axes)], math.prod(x.shape[axis] for axis in axes))
    result = reshape(rewrite(reshape(rows, flat)), rows.shape).permute(inverse_order(order))
    if result.permute(memory_order).view.is_contiguous:
        return result
    return copy(result.permute(memory_order)).permute(inverse_order(memory_order))


def softmax(x: Value, axis: int, log: bool) -> Value:
    label = Softmax(0, log).label
    require_float(label, x)
    if x.ndim == 0 and axis in (0, -1):
        return reshape(softmax(reshape(x, (1,)), 0, log), ())

    def rewrite(rows: Value) -> Value:
        return make(Softmax(rows.shape[-1], log), (rows,), rows.shape, FLOAT32)

    return cast(_by_rows(x, (resolve_axis(label, axis, x.shape),), rewrite), x.dtype)


def standardize(x: Value, axes: Sequence[int], eps: float, centred: bool = True) -> Value:
    """Returns (x − mean) / sqrt(variance + eps) over `axes`, as float32.

    If not `centred`, the mean is taken to be 0, which gives RMS norm.
    """

    def rewrite(rows: Value) -> Value:
        return make(Standardize(rows.shape[-1], eps, centred), (rows,), rows.shape, FLOAT32)

    return _by_rows(x, axes, rewrite)
