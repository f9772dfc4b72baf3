"""Ops that move elements where no view can: writes into part of a buffer, and gathers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuact._core.dtypes import INT64, Array, DType, promote
from gpuact._core.errors import ShapeError
from gpuact._core.view import Shape, View
from gpuact._ops.node import Empty, Kind, Node, Op, Value, check_size, copy, full, make, reshape
from gpuact._ops.pointwise import cast


@dataclass(frozen=True)
class Store(Op):
    """The first input's buffer, after the second input is written to `view` of it.

    The node takes that buffer over, so nothing may read the first input afterwards.
    """

    kind = Kind.POINTWISE
    view: View

    def needs_buffer(self, position: int) -> bool:
        return position == 0

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        if position == 1:
            return Value(copy(grad).node, self.view)
        return overwrite(grad, self.view, full(self.view.shape, 0, grad.dtype))

    def on_host(self, node: Node, *inputs: Array) -> Any:
        self.view.of(inputs[0])[...] = inputs[1]
        return inputs[0]


@dataclass(frozen=True)
class Scatter(Store):
    length: int
    stride: int
    keeps_maximum: bool = False


@dataclass(frozen=True)
class Take(Op):
    """For each element of the second input, that index along the last axis of the first.

    Negative indices count from the end. One out of range gives NaN, or 0 among integers.
    """

    kind = Kind.POINTWISE

    def needs_buffer(self, position: int) -> bool:
        return position == 0

    def on_host(self, node: Node, *inputs: Array) -> Any:
        rows, indices = inputs
        return np.take_along_axis(rows, indices.astype(INT64)[..., None] % rows.shape[-1], -1)


def store(target: Node, view: View, x: Value) -> Node:
    """Write `x`, which has the shape of `view`, into `target`, and give what `target` becomes."""
    if x.size == 0:
        return target
    order = view.memory_order()
    inputs = (target.value, cast(x, target.dtype).permute(order))
    return Node(Store(view.permute(order)), inputs, target.shape, target.dtype)


def assemble(shape: Shape, dtype: DType, pieces: Sequence[tuple[View, Value]]) -> Value:
    """A new array, with each piece written in turn to its view. Together they must cover it."""
    node = make(Empty(), (), shape, dtype).node
    for view, piece in pieces:
        node = store(node, view, piece)
    return node.value


def overwrite(whole: Value, view: View, part: Value) -> Value:
    """A row-major copy of `whole` with `part` at `view`."""
    pieces = [(View.row_major(whole.shape), whole), (view, part)]
    return assemble(whole.shape, whole.dtype, pieces)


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
    rows = View(
        (*starts.shape, x.shape[axis]), (*starts.strides, x.view.strides[axis]), starts.offset
    )
    return make(Take(), (Value(x.node, rows), indices), indices.shape, x.dtype)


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
