"""Padding, either with a constant or with copies of the tensor's own elements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from gpuact._core.dtypes import INT32, Array
from gpuact._core.errors import ShapeError
from gpuact._core.view import View
from gpuact._ops.constant import check_fits_host, constant
from gpuact._ops.movement import overwrite, take
from gpuact._ops.node import Kind, Node, Op, Value, arange, full, make
from gpuact._ops.pointwise import apply, subtract
from gpuact._ops.reduce import accumulate

# Maps an axis to the number of elements to add before and after it. A negative number crops.
Margins: TypeAlias = Mapping[int, tuple[int, int]]


@dataclass(frozen=True)
class Pad(Op):
    """Surrounds the first input with a border, filled with the second input, which is a scalar.

    It stays a single op until the `legalize` pass, so that a convolution that follows can absorb it
    into its own padding.
    """

    kind = Kind.COMPOSITE
    margins: tuple[tuple[int, int], ...]

    def decompose(self, node: Node) -> Value:
        x, filler = node.inputs
        return overwrite(filler.expand(node.shape), self._inside(node.value.view), x)

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        if position == 0:
            return Value(grad.node, self._inside(grad.view))
        inside = self._inside(node.value.view)
        border = overwrite(grad, inside, full(inside.shape, 0, grad.dtype))
        return accumulate("sum", border, range(grad.ndim))

    def _inside(self, view: View) -> View:
        for axis, (before, after) in enumerate(self.margins):
            view = view.narrow(axis, before, view.shape[axis] - before - after)
        return view

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return np.pad(inputs[0], self.margins, constant_values=inputs[1])


def pad(x: Value, margins: Margins, filler: Value) -> Value:
    shape = tuple(size + sum(margins.get(axis, ())) for axis, size in enumerate(x.shape))
    if min(shape, default=0) < 0:
        raise ShapeError(
            f"pad: the negative padding would crop shape {x.shape} to {shape}. Crop less."
        )
    x, margins = _cropped(x, margins)
    if x.size == 0:
        return filler.expand(shape)
    if not margins:
        return x
    op = Pad(tuple(margins.get(axis, (0, 0)) for axis in range(x.ndim)))
    return make(op, (x, filler), shape, x.dtype)


def pad_from_edges(x: Value, margins: Margins, mode: Literal["reflect", "edge", "wrap"]) -> Value:
    """Pads `x` with its own elements, as `np.pad` does. The host builds the table of indices."""
    x, margins = _cropped(x, margins)
    for axis, margin in margins.items():
        if not x.shape[axis]:
            raise ShapeError(
                f"pad: axis {axis} is empty, so it has nothing to repeat. Use 'constant'."
            )
        check_fits_host(x.shape[axis] + sum(margin))
        x = take(x, constant(np.pad(np.arange(x.shape[axis], dtype=INT32), margin, mode)), axis)
    return x


def extend(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """Pads one axis like `pad_from_edges`, but computes the indices on the device.

    It also supports the mode "symmetric".
    """
    length = x.shape[axis]
    if not length:
        raise ShapeError(f"pad: axis {axis} is empty, so it has nothing to repeat. Use 'constant'.")
    places = subtract(arange(before + length + after), before)
    if mode == "edge" or length == 1:
        return take(x, apply("minimum", apply("maximum", places, 0), length - 1), axis)
    period = {"wrap": length, "reflect": 2 * length - 2, "symmetric": 2 * length}[mode]
    places = apply("remainder", places, period)
    if mode != "wrap":
        places = apply("minimum", places, subtract(period - (mode == "symmetric"), places))
    return take(x, places, axis)


def _cropped(x: Value, margins: Margins) -> tuple[Value, Margins]:
    """Crops `x` by the negative margins. Returns the result, and the margins still to be added."""
    for axis, (before, after) in margins.items():
        kept = max(x.shape[axis] + min(before, 0) + min(after, 0), 0)
        x = x.narrow(axis, max(-before, 0), kept)
    return x, {a: (max(m[0], 0), max(m[1], 0)) for a, m in margins.items() if max(m) > 0}
