"""The gradients of `Conv`, with its shapes: (N, G, C, H, W) and (G, M, C, taps, taps)."""

import functools
import math
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.launch import ceil_div
from gpuact._core.view import Shape, View, row_major_strides
from gpuact._ops.conv import convolve_groups
from gpuact._ops.conv_transpose import spread_back
from gpuact._ops.matmul import product, transposed
from gpuact._ops.node import Kind, Node, Op, Value, contiguous, full, make, reshape
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import add
from gpuact._ops.reduce import accumulate
from gpuact._ops.window import Window

# At most so many partial sums of a weight's gradient are in memory, unless the weight is larger.
_MAX_PARTIAL_SUMS = 2**24


def image_gradient(
    grad: Value, weight: Value, rows: Window, columns: Window, shape: Shape
) -> Value:
    batch, groups, filters, *plane = grad.shape
    images = reshape(grad, (batch, groups * filters, *plane))
    kernels = reshape(weight, (groups * filters, *weight.shape[2:]))
    return reshape(spread_back(images, kernels, None, (rows, columns), shape[3:], groups), shape)


@dataclass(frozen=True)
class WeightGradient(Op):
    """From the images and the gradient of their convolution, the gradient of its weight."""

    kind = Kind.COMPOSITE
    rows: Window
    columns: Window

    @property
    def label(self) -> str:
        return "conv2d_weight_gradient"

    def decompose(self, node: Node) -> Value:
        x, grad = node.inputs
        if grad.shape[3] >= grad.shape[4]:
            return _by_columns(x, grad, self.rows, self.columns)
        # There is a partial sum for each column, so the shorter axis takes that part.
        return transposed(_by_columns(transposed(x), transposed(grad), self.columns, self.rows))

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        x, of_result = node.inputs
        if position == 0:
            return image_gradient(of_result, grad, self.rows, self.columns, x.shape)
        return convolve_groups(x, grad, self.rows, self.columns)


def weight_gradient(x: Value, grad: Value, rows: Window, columns: Window) -> Value:
    shape = (*grad.shape[1:3], x.shape[2], rows.taps, columns.taps)
    return make(WeightGradient(rows, columns), (x, grad), shape, FLOAT32)


def _by_columns(x: Value, grad: Value, rows: Window, columns: Window) -> Value:
    """A product for each tap and each column of the convolution's result, summed over the columns.

    The products read one padded copy of the images, so no window is ever stored.
    """
    (batch, groups, filters, height, width), channels = grad.shape, x.shape[2]
    windows = _windows(x, rows, columns, height, width)
    slopes = grad.permute((1, 4, 2, 3, 0))
    slopes = reshape(slopes, (groups, 1, 1, 1, width, filters, height * batch))
    step = max(_MAX_PARTIAL_SUMS // (math.prod(windows.shape[:4]) * filters * windows.shape[6]), 1)
    parts = ((4, first, min(step, width - first)) for first in range(0, width, step))
    products = (product(slopes.narrow(*part), windows.narrow(*part)) for part in parts)
    sums = functools.reduce(add, (accumulate("sum", each, (4,)) for each in products))
    # (G, cells, phases, column taps, M, column taps × C), with one of the column taps' axes at 1.
    down = math.prod(sums.shape[1:3])
    sums = reshape(
        sums.permute((0, 4, 1, 2, 3, 5)), (groups, filters, down, columns.taps, channels)
    )
    wanted = sums.narrow(2, 0, rows.taps, 1 if rows.stride == 1 else rows.dilation)
    return wanted.permute((0, 1, 4, 2, 3))


def _windows(x: Value, rows: Window, columns: Window, height: int, width: int) -> Value:
    """A view of (G, cells, phases, column taps, W', H' × N, C), in which the last two are a matrix.

    A cell is one stride of rows, and a row's phase is its place in it. The copy is laid out as
    (G, cells, N, phases, W, C), so that cells and images make one axis to sum over. The last cell
    may reach past the window. Column taps that lie side by side join the channels instead.
    """
    batch, groups, channels = x.shape[:3]
    reach = ceil_div(rows.span, rows.stride)
    cells, phases = height + reach - 1, min(rows.stride, rows.span)
    margins = {
        1: (rows.before, cells * rows.stride - rows.before - x.shape[3]),
        3: columns.margins(x.shape[4], width),
    }
    padded = pad(x.permute((1, 3, 0, 4, 2)), margins, full((), 0, x.dtype))
    in_cells = reshape(padded, (groups, cells, rows.stride, *padded.shape[2:]))
    images = contiguous(in_cells.narrow(2, 0, phases).permute((0, 1, 3, 2, 4, 5)))
    group, cell, image, phase, column, _ = row_major_strides(images.shape)
    across = columns.taps if columns.dilation == 1 else 1
    axes = (
        (groups, group),
        (rows.taps, cell * rows.dilation) if rows.stride == 1 else (reach, cell),
        (phases, phase),
        (columns.taps // across, column * columns.dilation),
        (width, column * columns.stride),
        (height * batch, image),
        (across * channels, 1),
    )
    shape, strides = zip(*axes)
    return Value(images.node, View(shape, strides, images.view.offset))
