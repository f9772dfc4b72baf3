"""Max and average pooling. The kernel is two-dimensional, and other ranks go through it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import ParameterError
from gpuact._ops.matmul import finish_layer
from gpuact._ops.node import Kind, Node, Op, Value, full, make, reshape
from gpuact._ops.pointwise import Activate, cast, divide, require_float
from gpuact._ops.reduce import accumulate, identity, mean
from gpuact._ops.window import Window, require_images


@dataclass(frozen=True)
class Pool(Op):
    """The max, sum or mean of each window of (N, C, H, W).

    A mean is over the taps inside the image, or inside its padding if that counts.
    """

    kind = Kind.CONTRACTION
    name: str
    rows: Window
    columns: Window
    padding_counts: bool = False

    @property
    def label(self) -> str:
        return "max_pool2d" if self.name == "max" else "avg_pool2d"

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        # An average's gradient is made of pools, so that module builds on this one.
        from gpuact._ops.pool_gradients import pool_gradient

        return pool_gradient(self, node, grad)


@dataclass(frozen=True)
class WholeImageMax(Pool):
    """A reduction computes it, but a reduction's gradient would be shared out among ties."""

    kind = Kind.COMPOSITE

    def decompose(self, node: Node) -> Value:
        return pool(node.inputs[0], self)


def pool(x: Value, op: Pool) -> Value:
    """As float32."""
    rows, columns = op.rows, op.columns
    plane = (rows.positions(op.label, x.shape[2]), columns.positions(op.label, x.shape[3]))
    shape = (*x.shape[:2], *plane)
    if x.size == 0:
        return full(shape, identity("max" if op.name == "max" else "sum", FLOAT32), FLOAT32)
    if _covers_the_image(op, x):
        wide = cast(x, FLOAT32)
        return (
            mean(wide, (2, 3), True) if op.name == "mean" else accumulate(op.name, x, (2, 3), True)
        )
    return make(op, (x,), shape, FLOAT32)


def _covers_the_image(op: Pool, x: Value) -> bool:
    windows = zip((op.rows, op.columns), x.shape[2:])
    return all(w.taps == w.span == size and w.before == w.after == 0 for w, size in windows)


def pool_nd(x: Value, name: str, windows: Sequence[Window], padding_counts: bool) -> Value:
    """(N, C, …) with a window for each further axis, as float32."""
    if len(windows) == 2:
        return pool(x, Pool(name, windows[0], windows[1], padding_counts))
    if len(windows) == 1:
        row = reshape(x, (*x.shape[:2], 1, x.shape[2]))
        return pool(row, Pool(name, Window(1), windows[0], padding_counts)).select(2, 0)
    # A box is pooled one axis after another.
    batch, channels, depth, *rest = x.shape
    inner = pool_nd(reshape(x, (batch, channels * depth, *rest)), name, windows[1:], padding_counts)
    columns = reshape(inner, (batch, channels, depth, math.prod(inner.shape[2:])))
    y = pool(columns, Pool(name, windows[0], Window(1), padding_counts))
    return reshape(y, y.shape[:3] + inner.shape[2:])


def pool2d(x: Value, op: Pool, divisor: float | None, activation: Activate | None) -> Value:
    require_float(op.label, x)
    require_images(op.label, x)
    for window in (op.rows, op.columns):
        if window.before > window.span // 2:
            raise ParameterError(
                f"{op.label}: padding {window.before} leaves windows with nothing in them. "
                f"Use at most half the window, {window.span // 2}."
            )
    images = x.expand((1,) * (4 - x.ndim) + x.shape)
    if op.name == "max" and _covers_the_image(op, images):
        whole = WholeImageMax(op.name, op.rows, op.columns)
        y = make(whole, (images,), (*images.shape[:2], 1, 1), FLOAT32)
    else:
        y = pool(images, op)
    y = finish_layer(y if divisor is None else divide(y, divisor), None, activation, x.dtype)
    return reshape(y, y.shape[4 - x.ndim :])
