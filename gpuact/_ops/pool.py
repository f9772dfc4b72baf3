"""Max and average pooling. There is only a 2-D kernel, and other ranks are built from it."""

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
    """The max, sum or mean of each window of an (N, C, H, W) image.

    A mean divides by the number of window elements that are inside the image. If `padding_counts`,
    the elements in the padding are counted too.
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
        # Imported here to avoid a cycle: the gradients are themselves built from pooling.
        from gpuact._ops.pool_gradients import pool_gradient

        return pool_gradient(self, node, grad)


@dataclass(frozen=True)
class WholeImageMax(Pool):
    """Max pooling whose window covers the whole image.

    It runs as a max reduction, but stays a `Pool` through autodiff. Pooling sends the gradient to
    one maximum, whereas a reduction would share it among ties.
    """

    kind = Kind.COMPOSITE

    def decompose(self, node: Node) -> Value:
        return pool(node.inputs[0], self)


def pool(x: Value, op: Pool) -> Value:
    """Applies `op` to an (N, C, H, W) image. Returns float32."""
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
    """Pools `x`, of shape (N, C, …), with one window per spatial axis. Returns float32."""
    if len(windows) == 2:
        return pool(x, Pool(name, windows[0], windows[1], padding_counts))
    if len(windows) == 1:
        row = reshape(x, (*x.shape[:2], 1, x.shape[2]))
        return pool(row, Pool(name, Window(1), windows[0], padding_counts)).select(2, 0)
    # Pooling is separable: pool the inner axes first, and then the outermost spatial axis.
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
