"""Reductions and running sums. A kernel takes rows of bounded length; longer ones take passes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuact._core.dtypes import BOOL, FLOAT32, INT64, DType, is_float
from gpuact._core.errors import ShapeError
from gpuact._core.launch import ceil_div
from gpuact._core.limits import MAX_ROW
from gpuact._core.view import inverse_order
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Kind, Node, Op, Value, arange, full, make, reshape
from gpuact._ops.pointwise import add, arithmetic, cast, compare, divide, multiply, where

_COMBINE = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class Reduce(Op):
    """Folds each run of `length` inputs, in parts of at most MAX_ROW: shape (parts, rows)."""

    kind = Kind.REDUCTION
    name: str
    length: int
    # Whether the input is the parts of an earlier pass.
    continues: bool = False

    @property
    def label(self) -> str:
        return self.name

    @property
    def combine(self) -> str:
        return _COMBINE[self.name]

    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        if self.name == "prod":
            return super().gradient(node, grad, position)
        x = node.inputs[0]
        if self.name == "sum":
            return self._spread(grad, x)
        # Ties share evenly, as in PyTorch. Weighing each part by its ties keeps that so when a
        # long row takes several passes.
        ties = self._ties(node)
        return multiply(self._spread(divide(grad, self._count(node, ties)), x), ties)

    def _spread(self, result: Value, x: Value) -> Value:
        """For each element of `x`, the element of `result` that it went into."""
        parts, rows = result.shape
        span = min(self.length, MAX_ROW)
        each = reshape(result.permute((1, 0)), (rows, parts, 1)).expand((rows, parts, span))
        return reshape(reshape(each, (rows, parts * span)).narrow(1, 0, self.length), x.shape)

    def _ties(self, node: Node) -> Value:
        """For each input, how many elements of the original row it stands for as the winner."""
        x = node.inputs[0]
        wins = compare("equal", x, self._spread(node.value, x))
        if not self.continues:
            return cast(wins, FLOAT32)
        earlier = x.node.op
        assert isinstance(earlier, Reduce)
        return where(wins, Value(earlier._count(x.node, earlier._ties(x.node)).node, x.view), 0)

    def _count(self, node: Node, ties: Value) -> Value:
        return make(Reduce("sum", self.length), (ties,), node.shape, FLOAT32)


@dataclass(frozen=True)
class RunningSum(Op):
    """Along each run of `length` inputs, at most MAX_ROW."""

    kind = Kind.REDUCTION
    length: int

    @property
    def label(self) -> str:
        return "cumsum"


def accumulator_type(dtype: DType) -> DType:
    return FLOAT32 if is_float(dtype) else INT64


def identity(name: str, dtype: DType) -> float:
    """What a reduction over nothing gives."""
    if name in ("sum", "prod"):
        return int(name == "prod")
    if dtype == BOOL:
        return int(name == "min")
    if is_float(dtype):
        return math.inf if name == "min" else -math.inf
    return int(np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min)


def accumulate(name: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """The sum, prod, max or min over `axes`, as float32 or int64, in the memory order of `x`."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    final = shape if keepdims else tuple(s for axis, s in enumerate(shape) if axis not in axes)
    if x.size == 0:
        return full(final, identity(name, x.dtype), accumulator_type(x.dtype))
    order = sorted(x.view.memory_order(), key=lambda axis: axis in axes)
    rows, length = math.prod(shape), math.prod(x.shape[axis] for axis in axes)
    op, folded = Reduce(name, length), x.permute(order)
    while True:
        parts = ceil_div(op.length, MAX_ROW)
        folded = make(op, (folded,), (parts, rows), accumulator_type(x.dtype))
        if parts == 1:
            break
        op, folded = Reduce(name, parts, continues=True), folded.permute((1, 0))
    in_order = reshape(folded, tuple(shape[axis] for axis in order))
    return reshape(in_order.permute(inverse_order(order)), final)


def total(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    summed = accumulate("sum", x, axes, keepdims)
    return cast(summed, x.dtype) if is_float(x.dtype) else summed


def mean(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    average = divide(accumulate("sum", x, axes, keepdims), count)
    return cast(average, x.dtype) if is_float(x.dtype) else average


def extreme(name: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """`name` is max or min. NaN wins."""
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"{name}: an empty axis of shape {x.shape} has none. Check sizes first.")
    return cast(accumulate(name, x, axes, keepdims), x.dtype)


def arg_extreme(name: str, x: Value, axis: int, last: bool = False) -> Value:
    """Where along `axis` the max or min first occurs, or last. The axis is kept."""
    best = extreme(name, x, (axis,), keepdims=True)
    hit = compare("equal", x, best)
    if is_float(x.dtype):
        hit = arithmetic("maximum", hit, compare("not_equal", x, x))
    length = x.shape[axis]
    positions = reshape(arange(length), (length,) + (1,) * (x.ndim - 1 - axis))
    candidates = where(hit, positions, -1 if last else length)
    return accumulate("max" if last else "min", candidates, (axis,), keepdims=True)


def running_sum(x: Value, axis: int) -> Value:
    """NumPy's `cumsum`, as float32 or int64."""
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    return _running_sum_of_rows(x.permute(order)).permute(inverse_order(order))


def _running_sum_of_rows(x: Value) -> Value:
    lead, length = x.shape[:-1], x.shape[-1]
    if length <= MAX_ROW or x.size == 0:
        return make(RunningSum(length), (x,), x.shape, accumulator_type(x.dtype))
    parts = ceil_div(length, MAX_ROW)
    padded = concatenate([x, full((*lead, parts * MAX_ROW - length), 0, x.dtype)], len(lead))
    within = _running_sum_of_rows(reshape(padded, (*lead, parts, MAX_ROW)))
    ends = within.select(len(lead) + 1, MAX_ROW - 1).narrow(len(lead), 0, parts - 1)
    before = concatenate([full((*lead, 1), 0, within.dtype), _running_sum_of_rows(ends)], len(lead))
    whole = add(within, reshape(before, (*lead, parts, 1)))
    return reshape(whole, (*lead, parts * MAX_ROW)).narrow(len(lead), 0, length)
