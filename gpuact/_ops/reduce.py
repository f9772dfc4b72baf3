"""Reductions, and running (cumulative) reductions such as a cumulative sum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuact._core.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    Array,
    DType,
    in_registers,
    is_float,
    register_dtype,
)
from gpuact._core.errors import ShapeError
from gpuact._core.view import Shape, inverse_order
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Kind, Node, Op, Value, arange, full, make, reshape
from gpuact._ops.pointwise import apply, cast, divide, multiply, where

_COMBINE = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    "logsumexp": "logaddexp",
}


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces each row of `length` consecutive input elements to one result.

    If the rows are too long for one kernel, the `legalize` pass splits them into parts of `span`
    elements. Each part then gives its own result, and the node's shape is (parts, rows).
    """

    kind = Kind.REDUCTION
    name: str
    length: int
    span: int | None = None

    @property
    def label(self) -> str:
        return self.name

    @property
    def combine(self) -> str:
        """The name of the elementwise function that combines two elements."""
        return _COMBINE[self.name]

    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        x = node.inputs[0]
        if self.name == "sum":
            return self._spread(grad, x)
        if self.name == "prod":
            # An element's derivative is the product of the other elements in its row. Dividing the
            # whole product by the element would fail at a zero, so multiply those before and after
            # it.
            rows = reshape(x, (node.size, self.length))
            others = multiply(_product_before(rows), _reversed(_product_before(_reversed(rows))))
            return multiply(self._spread(grad, x), reshape(others, x.shape))
        # For max and min, tied elements share the gradient equally, as in PyTorch.
        ties = cast(apply("equal", x, self._spread(node.value, x)), FLOAT32)
        count = make(Reduce("sum", self.length), (ties,), node.shape, FLOAT32)
        return multiply(self._spread(divide(grad, count), x), ties)

    def _spread(self, result: Value, x: Value) -> Value:
        """Broadcasts each row's `result` back over that row's elements, in the shape of `x`."""
        rows = reshape(result, (result.size, 1))
        return reshape(rows.expand((result.size, self.length)), x.shape)

    def on_host(self, node: Node, *inputs: Array) -> Any:
        rows = in_registers(inputs[0]).reshape(-1, self.length)
        return getattr(np, self.combine).reduce(rows, axis=1)


@dataclass(frozen=True)
class Running(Op):
    """An inclusive scan along the last axis, which has `length` elements."""

    kind = Kind.REDUCTION
    name: str
    length: int

    @property
    def label(self) -> str:
        return f"cum{self.name}"

    @property
    def combine(self) -> str:
        return _COMBINE[self.name]

    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        if self.name == "sum":
            return _sum_from_here_on(grad)
        if self.name != "prod":
            return super().gradient(node, grad, position)
        # The derivative of a product by a nonzero element is the product divided by that element.
        # For a row's first zero, recompute the products with that zero replaced by 1. Any later
        # zero gets a gradient of 0, because every product that includes it also includes the first.
        x, last = node.inputs[0], grad.ndim - 1
        is_zero = apply("equal", x, 0)
        is_first_zero = multiply(is_zero, apply("equal", running_sum(is_zero, last), 1))
        without_it = running("prod", where(is_first_zero, 1, x), last)
        divided = divide(_sum_from_here_on(multiply(grad, node.value)), where(is_zero, 1, x))
        return where(is_first_zero, _sum_from_here_on(multiply(grad, without_it)), divided)

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return getattr(np, self.combine).accumulate(in_registers(inputs[0]), axis=-1)


def _reversed(x: Value) -> Value:
    """Returns a view of `x` with its last axis reversed."""
    return x.narrow(x.ndim - 1, x.shape[-1] - 1, x.shape[-1], -1)


def _sum_from_here_on(x: Value) -> Value:
    return _reversed(running_sum(_reversed(x), x.ndim - 1))


def _product_before(rows: Value) -> Value:
    return running_from_identity("prod", rows.narrow(1, 0, rows.shape[1] - 1), 1)


def identity(name: str, dtype: DType) -> float:
    """Returns the result of the reduction `name` over no elements."""
    if name in ("sum", "prod"):
        return int(name == "prod")
    if dtype == BOOL:
        return int(name == "min")
    if is_float(dtype):
        return math.inf if name == "min" else -math.inf
    return int(np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min)


def accumulate(name: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Reduces `x` over `axes`. `name` is sum, prod, max or min.

    The result is float32 or a 64-bit integer type, and its axes keep the memory order of `x`.
    """
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    final = shape if keepdims else tuple(s for axis, s in enumerate(shape) if axis not in axes)
    if x.size == 0:
        return full(final, identity(name, x.dtype), register_dtype(x.dtype))
    order = sorted(x.view.memory_order(), key=lambda axis: axis in axes)
    rows, length = math.prod(shape), math.prod(x.shape[axis] for axis in axes)
    folded = make(Reduce(name, length), (x.permute(order),), (rows,), register_dtype(x.dtype))
    in_order = reshape(folded, tuple(shape[axis] for axis in order))
    return reshape(in_order.permute(inverse_order(order)), final)


def total(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    summed = accumulate("sum", x, axes, keepdims)
    return cast(summed, x.dtype) if is_float(x.dtype) else summed


def unwrapped(exact: Value, rough: Value) -> Value:
    """Returns the int64 result `exact` as float32, or `rough` where `exact` may have overflowed.

    `rough` is the same computation done in float32.
    """
    return where(apply("less", apply("abs", rough), 2.0**62), cast(exact, FLOAT32), rough)


def mean(x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    summed = accumulate("sum", x, axes, keepdims)
    if x.dtype == INT64:
        summed = unwrapped(summed, accumulate("sum", cast(x, FLOAT32), axes, keepdims))
    average = divide(summed, count)
    return cast(average, x.dtype) if is_float(x.dtype) else average


def require_elements(label: str, shape: Shape, axes: Sequence[int]) -> None:
    if any(shape[axis] == 0 for axis in axes):
        raise ShapeError(
            f"{label}: an empty axis of shape {shape} has no largest or smallest element. "
            "Check that the reduced axes are not empty."
        )


def extreme(name: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Returns the max or the min over `axes`, as `name` says. Any NaN makes the result NaN."""
    require_elements(name, x.shape, axes)
    return cast(accumulate(name, x, axes, keepdims), x.dtype)


def arg_extreme(name: str, x: Value, axis: int, last: bool = False) -> Value:
    """Returns the index of the first max or min along `axis`, or of the last one if `last`.

    The axis is kept with size 1. A NaN counts as the extreme.
    """
    best = extreme(name, x, (axis,), keepdims=True)
    hit = apply("equal", x, best)
    if is_float(x.dtype):
        hit = apply("maximum", hit, apply("not_equal", x, x))
    length = x.shape[axis]
    positions = reshape(arange(length), (length,) + (1,) * (x.ndim - 1 - axis))
    candidates = where(hit, positions, -1 if last else length)
    return accumulate("max" if last else "min", candidates, (axis,), keepdims=True)


def running(name: str, x: Value, axis: int) -> Value:
    """Returns the cumulative sum, prod, max, min or logsumexp along `axis`, as float32 or int64."""
    order = [*(other for other in range(x.ndim) if other != axis), axis]
    rows = x.permute(order)
    totals = make(Running(name, x.shape[axis]), (rows,), rows.shape, register_dtype(x.dtype))
    return totals.permute(inverse_order(order))


def running_sum(x: Value, axis: int) -> Value:
    return running("sum", x, axis)


def running_from_identity(name: str, x: Value, axis: int) -> Value:
    """Like `running`, but prepends the reduction's identity, such as 0 for a sum."""
    totals = running(name, x, axis)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return concatenate([full(shape, identity(name, totals.dtype), totals.dtype), totals], axis)
