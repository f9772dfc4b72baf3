"""Data movement that a strided view cannot express: partial writes, scatters and gathers."""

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

    In the graph this op is pure: other readers of the first input still see the old value. The
    planner does the write in place, and schedules those readers before it.
    """

    kind = Kind.POINTWISE
    # Where each element of the second input is written. A `Scatter` adds an offset to each.
    view: View

    @property
    def overwrites(self) -> View:
        """A view of every element that the op might replace."""
        return self.view

    def needs_buffer(self, position: int) -> bool:
        return position == 0

    def needs_row_major(self, position: int) -> bool:
        return position == 0


@dataclass(frozen=True)
class Store(Write):
    """A write to the fixed positions in `view`, such as `x[2:5] = y`."""

    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        if position == 1:
            return Value(as_node(grad), self.view)
        if self.view.covers(node.size):
            return None
        return overwrite(grad, self.view, full(self.view.shape, 0, grad.dtype))

    def on_host(self, node: Node, *inputs: Array) -> Any:
        """Writes in place. `evaluate` makes sure that nothing else needs the first input."""
        self.view.of(inputs[0])[...] = inputs[1]
        return inputs[0]


@dataclass(frozen=True)
class Scatter(Write):
    """A write at computed indices, the counterpart of `Take`.

    The third input has an index for each element, along an axis of the given `length` and `stride`.
    The element is written to its offset in `view`, plus index · stride. A negative index counts
    from the end, and an index out of range writes nothing.

    Two elements may have the same destination only if they are equal, or if `keeps_maximum` is set.
    That option keeps the largest of them, and works only for uint32.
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
    """A gather: each index in the second input selects from the last axis of the first.

    A negative index counts from the end. An index out of range gives NaN, or 0 for an integer type.

    The first input is a broadcast view with a whole row for each index. A gradient of that shape
    would be far too large, so this op has no `gradient` method. Instead, autodiff uses `AddTaken`
    to add straight into the gradient of the node behind the view.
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
    """A `Take` that gives 0 for an index out of range, which is the gradient of a skipped write."""
    taken = make(Take(), (rows, indices), indices.shape, rows.dtype)
    return where(is_in_range(indices, rows.shape[-1]), taken, 0)


def from_the_front(indices: Value, length: int) -> Value:
    """Returns the indices as int64, with `length` added to the negative ones."""
    wide = cast(indices, INT64)
    return where(apply("less", wide, 0), add(wide, length), wide)


def _written(op: Write, target: Node, *inputs: Value) -> Node:
    """Returns the node for `target` after the write `op`. Each input has the shape of `op.view`.

    The axes are permuted so that the kernel writes in the memory order of the target.
    """
    if op.view.size == 0:
        return target
    check_size(op.label, op.view.shape)
    order = op.view.memory_order()
    x, *rest = (value.permute(order) for value in inputs)
    operands = (in_memory(target.value), cast(x, target.dtype), *rest)
    return Node(replace(op, view=op.view.permute(order)), operands, target.shape, target.dtype)


def store(target: Node, view: View, x: Value) -> Node:
    """Returns a node that equals `target` with `x` written to the elements in `view`."""
    return _written(Store(view), target, x)


def scatter(target: Node, op: Scatter, x: Value, indices: Value) -> Node:
    return _written(op, target, x, indices)


def assemble(shape: Shape, dtype: DType, pieces: Sequence[tuple[View, Value]]) -> Value:
    """Builds an array by writing each piece to its view, in order. The views must cover it."""
    node = make(Empty(), (), shape, dtype).node
    for view, piece in pieces:
        node = store(node, view, piece)
    return node.value


def overwrite(whole: Value, view: View, part: Value) -> Value:
    """Returns `whole` with `part` written to `view`, which indexes `whole` in row-major order."""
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
    """NumPy's `take_along_axis`. On every other axis, `x` has the size of `indices`, or size 1."""
    if x.shape[axis] == 0 and indices.size:
        raise ShapeError(f"gather: axis {axis} of shape {x.shape} is empty, so no index fits it.")
    starts = x.view.narrow(axis, 0, 1).expand(indices.shape)
    rows = starts.with_last_axis(x.shape[axis], x.view.strides[axis])
    return make(Take(), (Value(x.node, rows), indices), indices.shape, x.dtype)


def put_along(x: Value, indices: Value, axis: int, values: Value) -> Value:
    """Returns `x` with `values` written where `take_along` would read them.

    `values` must have the shape of `x` on every axis but `axis`.
    """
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
    """Repeats along `axis`: each element (a a b b) if `each`, or else the whole axis (a b a b)."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*before, length * times, *after)
    check_size("repeat", shape)
    once, often = ((length, 1), (length, times)) if each else ((1, length), (times, length))
    return reshape(reshape(x, before + once + after).expand(before + often + after), shape)
