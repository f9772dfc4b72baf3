"""The gradients of `Conv`, with its shapes: (N, G, C, H, W) and (G, M, C, taps, taps)."""

import functools
import math
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.view import Shape
from gpuact._ops.conv import convolve_groups
from gpuact._ops.conv_transpose import spread_back
from gpuact._ops.fold import unfolded
from gpuact._ops.matmul import product
from gpuact._ops.node import Kind, Node, Op, Value, make, reshape
from gpuact._ops.pointwise import add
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
