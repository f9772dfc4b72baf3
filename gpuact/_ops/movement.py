"""Ops that move elements where no view can: writes into part of an array, and gathers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuact._core.dtypes import INT64, Array, DType, is_float, promote
from gpuact._core.errors import ShapeError
from gpuact._core.view import Shape, View
from gpuact._ops.node import (
    Empty,
    Kind,
    Node,
    Op,
    Value,
    as_node,
    check_size,
    full,
    in_memory,
    make,
    reshape,
)
from gpuact._ops.pointwise import add, apply, cast, where


@dataclass(frozen=True)
class Write(Op):
    """The first input, with some of its elements replaced by those of the second.

    The first input keeps its old value for whatever else reads it. The planner still writes into
    its buffer, and sees to it that those readers come first.
    """

    kind = Kind.POINTWISE
    # Where each element of the second input goes. A `Scatter` adds to that.
    view: View

    @property
    def overwrites(self) -> View:
        """All the elements that it may replace."""
        return self.view

    def needs_buffer(self, position: int) -> bool:
        return position == 0

    def needs_row_major(self, position: int) -> bool:
        return position == 0


@dataclass(frozen=True)
class Store(Write):
    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        if position == 1:
            return Value(as_node(grad), self.view)
        if self.view.covers(node.size):
            return None
        return overwrite(grad, self.view, full(self.view.shape, 0, grad.dtype))

    def on_host(self, node: Node, *inputs: Array) -> Any:
        """`evaluate` passes a first input that nothing else needs."""
        self.view.of(inputs[0])[...] = inputs[1]
        return inputs[0]


@dataclass(frozen=True)
class Scatter(Write):
    """The mirror of `Take`: each element goes as far along an axis as the third input says.

    Negative indices count from the end, and one out of range writes nothing. Two elements may not
    go to one place, unless they are equal or the op `keeps_maximum`, which is for uint32.
    """

    length: int
    stride: int
    keeps_maximum: bool = False

    @property
    def overwrites(self) -> View:
        return self.view.with_last_axis(self.length, self.stride)

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        whole, indices = as_node(grad), node.inputs[2]
        if position == 0:
            return Value(
                scatter(whole, self, full(indices.shape, 0, grad.dtype), indices), node.value.view
            )
        return take_or_zero(Value(whole, self.overwrites), indices)

    def on_host(self, node: Node, *inputs: Array) -> Any:
        target, values, indices = inputs[0].reshape(-1), inputs[1], inputs[2].astype(INT64)
        steps = zip(np.indices(self.view.shape, sparse=True), self.view.strides)
        offsets = sum((i * stride for i, stride in steps), indices % self.length * self.stride)
        inside = (-self.length <= indices) & (indices < self.length)
        places = (offsets + self.view.offset)[inside]
        if self.keeps_maximum:
            np.maximum.at(target, places, values[inside])
        else:
            target[places] = values[inside]
        return target


@dataclass(frozen=True)
class Take(Op):
    """For each element of the second input, that index along the last axis of the first.

    Negative indices count from the end. One out of range gives NaN, or 0 among integers.

    The first input has a whole row for each index, which is far too large a shape for a gradient.
    So autodiff adds the gradient straight into that of the node behind it, with `AddTaken`.
    """

    kind = Kind.POINTWISE

    def needs_buffer(self, position: int) -> bool:
        return position == 0

    def on_host(self, node: Node, *inputs: Array) -> Any:
        rows, indices = inputs
        places, length = indices.astype(INT64)[..., None], rows.shape[-1]
        missing = np.array(np.nan if is_float(node.dtype) else 0, node.dtype)
        taken = np.take_along_axis(rows, places % length, -1)
        return np.where((-length <= places) & (places < length), taken, missing)


def is_in_range(indices: Value, length: int) -> Value:
    return apply("minimum", apply("less_equal", -length, indices), apply("less", indices, length))


def take_or_zero(rows: Value, indices: Value) -> Value:
    """A `Take` that gives 0 for an index out of range, as the gradient of a skipped write must."""
    taken = make(Take(), (rows, indices), indices.shape, rows.dtype)
    return where(is_in_range(indices, rows.shape[-1]), taken, 0)


def from_the_front(indices: Value, length: int) -> Value:
    """As int64, with the negative ones counted from the end."""
    wide = cast(indices, INT64)
    return where(apply("less", wide, 0), add(wide, length), wide)


def _written(op: Write, target: Node, *inputs: Value) -> Node:
    """Every input has the shape of the op's view. The work is done in the order of memory."""
    if op.view.size == 0:
        return target
    check_size(op.label, op.view.shape)
    order = op.view.memory_order()
    x, *rest = (value.permute(order) for value in inputs)
    operands = (in_memory(target.value), cast(x, target.dtype), *rest)
    return Node(replace(op, view=op.view.permute(order)), operands, target.shape, target.dtype)


def store(target: Node, view: View, x: Value) -> Node:
    """What `target` is once `x` has been written to `view` of it."""
    return _written(Store(view), target, x)


def scatter(target: Node, op: Scatter, x: Value, indices: Value) -> Node:
    return _written(op, target, x, indices)


def assemble(shape: Shape, dtype: DType, pieces: Sequence[tuple[View, Value]]) -> Value:
    """A new array, with each piece written in turn to its view. Together they must cover it."""
    node = make(Empty(), (), shape, dtype).node
    for view, piece in pieces:
        node = store(node, view, piece)
    return node.value


def overwrite(whole: Value, view: View, part: Value) -> Value:
    """`whole` in row-major order, with `part` at `view`."""
    return Value(store(as_node(whole), view, part), View.row_major(whole.shape))


def concatenate(values: Sequence[Value], axis: int) -> Value:
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in values}) > 1:
        shapes = ", ".join(str(x.shape) for x in values)
        raise ShapeError(f"concatenate: shapes {shapes} may differ only along axis {axis}.")
    first = values[0].shape
    shape = (*first[:axis], sum(x.shape[axis] for x in values), *first[axis + 1 :])
    pieces, start = [], 0
    for x in values:
        pieces.append((View.row_major(shape).narrow(axis, start, x.shape[axis]), x))
        start += x.shape[axis]
    return assemble(shape, promote(*(x.dtype for x in values)), pieces)


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`. Off `axis`, `x` has the sizes of `indices`, or 1."""
    if x.shape[axis] == 0 and indices.size:
        raise ShapeError(f"gather: axis {axis} of shape {x.shape} is empty, so no index fits it.")
    starts = x.view.narrow(axis, 0, 1).expand(indices.shape)
    rows = starts.with_last_axis(x.shape[axis], x.view.strides[axis])
    return make(Take(), (Value(x.node, rows), indices), indices.shape, x.dtype)


def put_along(x: Value, indices: Value, axis: int, values: Value) -> Value:
    """`x` with `values` written where `take_along` would read them. Only `axis` may be shorter."""
    whole = View.row_major(x.shape)
    op = Scatter(whole.narrow(axis, 0, 1).expand(values.shape), x.shape[axis], whole.strides[axis])
    return Value(scatter(as_node(x), op, values, indices.expand(values.shape)), whole)


def take(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take`: the axes of `indices` replace `axis`."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    flat = reshape(indices, (indices.size,) + (1,) * len(after))
    taken = take_along(x, flat.expand((*before, indices.size, *after)), axis)
    return reshape(taken, (*before, *indices.shape, *after))


def repeat(x: Value, axis: int, times: int, each: bool) -> Value:
    """Repeats each element along `axis`, or else the whole axis."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*before, length * times, *after)
    check_size("repeat", shape)
    once, often = ((length, 1), (length, times)) if each else ((1, length), (times, length))
    return reshape(reshape(x, before + once + after).expand(before + often + after), shape)
