"""The gradients of `Conv`, for an image (N, G, C, H, W) and a weight (G, M, C, kH, kW).

A *tap* is one position in the filter. H' and W' are the height and width of the result.
"""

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

# The most partial sums of a weight gradient in memory at once, unless the weight itself is larger.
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
    """Computes the gradient of a convolution's weight from the images and the result's gradient."""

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
        # `_by_columns` stores a partial sum for each column, so transpose to get fewer columns.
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
    """Computes the weight gradient as one matrix product per tap and per column of the result.

    Each product sums over the result's rows and the batch, and the columns are added up afterwards.
    All products read one padded copy of the images, so no im2col matrix is stored.
    """
    (batch, groups, filters, height, width), channels = grad.shape, x.shape[2]
    windows = _windows(x, rows, columns, height, width)
    slopes = grad.permute((1, 4, 2, 3, 0))
    slopes = reshape(slopes, (groups, 1, 1, 1, width, filters, height * batch))
    step = max(_MAX_PARTIAL_SUMS // (math.prod(windows.shape[:4]) * filters * windows.shape[6]), 1)
    parts = ((4, first, min(step, width - first)) for first in range(0, width, step))
    products = (product(slopes.narrow(*part), windows.narrow(*part)) for part in parts)
    sums = functools.reduce(add, (accumulate("sum", each, (4,)) for each in products))
    # `sums` is (G, cells, phases, a, M, b × C). One of a and b is the number of column taps, and
    # the other is 1 (see `_windows`).
    down = math.prod(sums.shape[1:3])
    sums = reshape(
        sums.permute((0, 4, 1, 2, 3, 5)), (groups, filters, down, columns.taps, channels)
    )
    wanted = sums.narrow(2, 0, rows.taps, 1 if rows.stride == 1 else rows.dilation)
    return wanted.permute((0, 1, 4, 2, 3))


def _windows(x: Value, rows: Window, columns: Window, height: int, width: int) -> Value:
    """Returns the right-hand matrices for `_by_columns`, as a view of a padded copy of `x`.

    The view's shape is (G, cells, phases, column taps, W', H' × N, C), and its last two axes are
    the matrix.

    A *cell* is a run of `rows.stride` image rows, and a row's *phase* is its index within its cell.
    So a cell and a phase together select a row of the window. The last cell may extend past the
    window. The copy has the layout (G, cells, N, phases, W, C), which lets the result's rows and
    the batch merge into the one axis that the product sums over.

    If the columns are not dilated, their taps are adjacent in memory. They then merge into the
    channel axis, and the axis of column taps has size 1.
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
