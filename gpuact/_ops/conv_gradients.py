"""The gradients of `Conv`, with its shapes: (N, G, C, H, W) and (G, M, C, taps, taps)."""

import functools
import math
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.view import Shape, View, row_major_strides
from gpuact._ops.conv import convolve_groups
from gpuact._ops.conv_transpose import spread_back
from gpuact._ops.fold import unfolded
from gpuact._ops.matmul import product
from gpuact._ops.node import Kind, Node, Op, Value, contiguous, full, make, reshape
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import add
from gpuact._ops.reduce import accumulate
from gpuact._ops.window import Window

# The windows of an image repeat each pixel for every tap. At most so many are in memory at once.
_MAX_UNFOLDED = 2**24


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
        if found := _by_columns(x, grad, self.rows, self.columns):
            return found
        windows = unfolded(x, (self.rows, self.columns), grad.shape[3:], 0)
        return reshape(_summed_over_windows(windows, grad), node.shape)

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        x, of_result = node.inputs
        if position == 0:
            return image_gradient(of_result, grad, self.rows, self.columns, x.shape)
        return convolve_groups(x, grad, self.rows, self.columns)


def weight_gradient(x: Value, grad: Value, rows: Window, columns: Window) -> Value:
    shape = (*grad.shape[1:3], x.shape[2], rows.taps, columns.taps)
    return make(WeightGradient(rows, columns), (x, grad), shape, FLOAT32)


def _by_columns(x: Value, grad: Value, rows: Window, columns: Window) -> Value | None:
    """A product for each column of the result and each row of taps, which unfolds nothing.

    The padded images are laid out as (G, H, N, W, C). Rows and images then make one axis to sum
    over, and a row of taps with its channels makes another. None where that does not hold or pay.
    """
    (batch, groups, filters, height, width), channels = grad.shape, x.shape[2]
    is_even = rows.stride == 1 and (columns.dilation == 1 or columns.taps == 1)
    partial_sums = width * groups * filters * channels * rows.taps * columns.taps
    if not is_even or height * batch < filters or partial_sums > _MAX_UNFOLDED:
        return None
    margins = {1: rows.margins(x.shape[3], height), 3: columns.margins(x.shape[4], width)}
    images = contiguous(pad(x.permute((1, 3, 0, 4, 2)), margins, full((), 0, x.dtype)))
    group, row, image, column, _ = row_major_strides(images.shape)
    windows = View(
        (groups, rows.taps, width, height * batch, columns.taps * channels),
        (group, row * rows.dilation, column * columns.stride, image, 1),
        images.view.offset,
    )
    slopes = reshape(grad.permute((1, 4, 2, 3, 0)), (groups, 1, width, filters, height * batch))
    sums = accumulate("sum", product(slopes, Value(images.node, windows)), (2,))
    sums = reshape(sums, (groups, rows.taps, filters, columns.taps, channels))
    return sums.permute((0, 2, 4, 1, 3))


def _summed_over_windows(windows: Value, grad: Value) -> Value:
    """(N, G, C, H', W', taps, taps) and (N, G, M, H', W') give (G, M, C × taps × taps)."""
    batch, groups, filters, height, width = grad.shape
    if windows.size > _MAX_UNFOLDED and batch * height * width > 1:
        axis = next(axis for axis in (0, 3, 4) if grad.shape[axis] > 1)
        length = grad.shape[axis]
        step = max(_MAX_UNFOLDED * length // windows.size, 1)
        parts = ((axis, first, min(step, length - first)) for first in range(0, length, step))
        sums = (_summed_over_windows(windows.narrow(*at), grad.narrow(*at)) for at in parts)
        return functools.reduce(add, sums)
    depth, size = batch * height * width, windows.shape[2] * math.prod(windows.shape[5:])
    left = reshape(grad.permute((1, 2, 0, 3, 4)), (groups, filters, depth))
    right = reshape(windows.permute((1, 0, 3, 4, 2, 5, 6)), (groups, depth, size))
    return product(left, right)
