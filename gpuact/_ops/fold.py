"""Unfold, fold and the indices of max pooling. A *tap* is one element of a sliding window."""

import math
from collections.abc import Sequence

import numpy as np

from gpuact._core.dtypes import INT32, INT64
from gpuact._core.errors import ShapeError
from gpuact._core.launch import ceil_div
from gpuact._core.view import Shape, View
from gpuact._ops.constant import check_fits_host, constant
from gpuact._ops.movement import take
from gpuact._ops.node import Value, along, arange, full, reshape
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import add, apply, cast, multiply, where
from gpuact._ops.reduce import accumulate
from gpuact._ops.window import Window


def unfolded(x: Value, windows: Sequence[Window], counts: Shape, filler: float) -> Value:
    """Pads the last axes of `x` with `filler`, and returns a view of all their windows.

    The view's shape is (…, *counts, *taps), where `counts` is the number of windows along each
    axis. No gradient may flow through it, because autodiff does not handle overlapping views.
    """
    lead = x.ndim - len(windows)
    margins = {
        axis: w.margins(x.shape[axis], count)
        for axis, (w, count) in enumerate(zip(windows, counts), lead)
    }
    node, (shape, strides, offset) = pad(x, margins, full((), filler, x.dtype))
    steps = [w.stride * stride for w, stride in zip(windows, strides[lead:])]
    gaps = [w.dilation * stride for w, stride in zip(windows, strides[lead:])]
    taps = [w.taps for w in windows]
    return Value(
        node, View((*shape[:lead], *counts, *taps), (*strides[:lead], *steps, *gaps), offset)
    )


def max_pool_indices(x: Value, maxima: Value, windows: Sequence[Window], by_columns: bool) -> Value:
    """Returns the flat index in `x` of the first maximum in each window.

    With `by_columns`, the pixels within each channel are numbered in column-major order.
    """
    if x.size == 0:
        return full(maxima.shape, 0, INT64)
    sizes, counts = x.shape[2:], maxima.shape[2:]
    plane, taps = math.prod(sizes), unfolded(x, windows, counts, 0)
    numbers = unfolded(cast(reshape(arange(plane), sizes), INT32), windows, counts, plane)
    is_best = apply("equal", taps, along(maxima, 0, taps.ndim))
    is_best = apply("maximum", is_best, apply("not_equal", taps, taps))
    first = accumulate("min", where(is_best, numbers, plane), range(x.ndim, taps.ndim))
    if by_columns:
        reordered = reshape(arange(plane), sizes[::-1]).permute(range(len(sizes))[::-1])
        first = take(reshape(reordered, (plane,)), first, 0)
    planes = reshape(arange(x.size // plane), x.shape[:2])
    return add(first, along(multiply(planes, plane), 0, x.ndim))


def _overlap_add(blocks: Value, axis: int, window: Window, size: int) -> Value:
    """Folds one axis: adds up the overlapping windows into `size` pixels.

    On entry, `axis` is (taps, positions) flattened. Each pixel gathers the few elements that land
    on it, so no scatter is needed.
    """
    count = blocks.shape[axis] // window.taps
    overlap = min(ceil_div(window.span, window.stride), count)
    check_fits_host(overlap * size)
    pixels = np.arange(size) + window.before
    positions = np.minimum(pixels // window.stride, count - 1) - np.arange(overlap)[:, None]
    taps, between = np.divmod(pixels - positions * window.stride, window.dilation)
    falls = (positions >= 0) & (between == 0) & (taps < window.taps)
    taken = take(blocks, constant(np.where(falls, taps * count + positions, 0).astype(INT32)), axis)
    zero = full((), 0, blocks.dtype)
    return accumulate("sum", where(along(constant(falls), axis, taken.ndim), taken, zero), (axis,))


def fold(columns: Value, sizes: Shape, windows: Sequence[Window]) -> Value:
    """Sums blocks of shape (N, C × taps, positions) into images of `sizes`. This is col2im."""
    taps = [window.taps for window in windows]
    counts = [window.positions("fold", size) for window, size in zip(windows, sizes)]
    if (
        columns.ndim != 3
        or columns.shape[1] % math.prod(taps)
        or columns.shape[2] != math.prod(counts)
    ):
        raise ShapeError(
            f"fold: the blocks have shape {columns.shape}. For an image of {sizes} it must be "
            f"(N, C × {math.prod(taps)}, {math.prod(counts)})."
        )
    lead, rank = (columns.shape[0], columns.shape[1] // math.prod(taps)), len(windows)
    if 0 in lead or 0 in sizes:
        return full((*lead, *sizes), 0, columns.dtype)
    pairs = [axis for first in range(2, 2 + rank) for axis in (first, first + rank)]
    paired = reshape(columns, (*lead, *taps, *counts)).permute((0, 1, *pairs))
    y = reshape(paired, (*lead, *(n * count for n, count in zip(taps, counts))))
    for axis, (window, size) in enumerate(zip(windows, sizes), 2):
        y = _overlap_add(y, axis, window, size)
    return cast(y, columns.dtype)
