"""Sampling images at fractional coordinates, for `grid_sample` and deformable convolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuact._core.dtypes import FLOAT32, is_float
from gpuact._core.errors import LimitError, ShapeError
from gpuact._ops.constant import check_fits_host, constant
from gpuact._ops.matmul import product
from gpuact._ops.node import Kind, Op, Value, full, make, reshape
from gpuact._ops.pointwise import add, cast, multiply, subtract
from gpuact._ops.window import Window

# For each mode, how many pixels along one axis contribute to a sample.
TAPS = {"linear": 2, "nearest": 1, "cubic": 4}
PADDINGS = ("zeros", "border", "reflection")
# The most pixels that may contribute to one sample: enough for cubic mode on five axes.
_MAX_TAPS = 1024


@dataclass(frozen=True)
class Interpolate(Op):
    """Samples (N, C, …) images at P points each, and gives (N, C, P).

    The second input, (N, P, spatial axes), holds the points' coordinates in pixels.
    """

    kind = Kind.CONTRACTION
    mode: str
    padding: str
    # Reflection padding mirrors at the centres of the outer pixels if True, else at their edges.
    align_corners: bool = False


def _interpolate(x: Value, points: Value, op: Interpolate) -> Value:
    """Samples `x` at `points`, as float32. A point with a NaN coordinate gives NaN."""
    shape, taps = (*x.shape[:2], points.shape[1]), TAPS[op.mode] ** (x.ndim - 2)
    if taps > _MAX_TAPS:
        raise LimitError(
            f"{op.mode} interpolation over {x.ndim - 2} axes reads {taps:,} pixels for each "
            f"point, and the limit is {_MAX_TAPS:,}. Use the mode 'nearest'."
        )
    if x.size == 0:
        return full(shape, 0, FLOAT32)
    source = x if is_float(x.dtype) else cast(x, FLOAT32)
    return make(op, (source, points), shape, FLOAT32)


def grid_sample(x: Value, grid: Value, op: Interpolate) -> Value:
    """Samples `x` at the points of `grid`, as PyTorch's `grid_sample` does.

    `grid` is (N, …, spatial axes). Its coordinates run from −1 to 1 across the image, and are
    listed innermost axis first: (x, y), not (y, x).
    """
    rank = x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ShapeError(
            f"grid_sample: x has shape {x.shape} and the grid {grid.shape}. They must be "
            "(N, C, H, W) and (N, H', W', 2), or the equivalent for another number of axes."
        )
    flat = reshape(grid, (x.shape[0], math.prod(grid.shape[1:-1]), rank))
    sizes = np.array(x.shape[:1:-1], FLOAT32) - op.align_corners
    doubled = multiply(add(cast(flat, FLOAT32), 1.0), constant(sizes))
    points = multiply(doubled if op.align_corners else subtract(doubled, 1.0), 0.5)
    y = _interpolate(x, points.narrow(2, rank - 1, rank, -1), op)
    return cast(reshape(y, x.shape[:2] + grid.shape[1:-1]), x.dtype)


def _tap_coordinates(windows: Sequence[Window], positions: Sequence[int]) -> tuple[Value, Value]:
    """Returns two tables whose sum is the coordinates that an ordinary convolution reads.

    The first, (taps, axes, 1), is the offset of each filter tap within the window. The second,
    (axes, positions), is the first corner of each window.
    """
    check_fits_host(math.prod(positions) * len(windows))
    strides, dilations, befores = np.array([(w.stride, w.dilation, w.before) for w in windows]).T
    taps = np.indices([w.taps for w in windows]).reshape(len(windows), -1).T * dilations
    corners = np.indices(positions).reshape(len(windows), -1).T * strides - befores
    return constant(taps[..., None].astype(FLOAT32)), constant(corners.T.astype(FLOAT32))


def convolve_deformed(
    x: Value,
    weight: Value,
    offsets: Value,
    mask: Value | None,
    windows: Sequence[Window],
    groups: int,
    offset_groups: int,
) -> Value:
    """Returns a deformable convolution, as float32.

    Each filter tap samples the image at its usual position plus its entry in `offsets`, and the
    sample is multiplied by its entry in `mask`.
    """
    (batch, channels, *sizes), filters, rank = x.shape, weight.shape[0], len(windows)
    fits = min(groups, offset_groups) > 0 and channels == weight.shape[1] * groups
    if not fits or filters % groups or channels % offset_groups:
        raise ShapeError(
            f"deform_conv: weight {weight.shape}, in {groups} groups and with {offset_groups} "
            f"groups of offsets, does not fit an input of shape {x.shape}. The weight must be "
            "(filters, channels / groups, ...). The groups must divide the filters, and the "
            "groups of offsets must divide the channels."
        )
    positions = [w.positions("deform_conv", size) for w, size in zip(windows, sizes)]
    taps, count, sets = math.prod(weight.shape[2:]), math.prod(positions), batch * offset_groups
    for name, given, each in (("offsets", offsets, rank), ("mask", mask, 1)):
        wanted = (batch, offset_groups * taps * each, *positions)
        if given and given.shape != wanted:
            raise ShapeError(
                f"deform_conv: {name} of shape {given.shape} must have {wanted} instead."
            )
    if 0 in (x.size, weight.size):
        return full((batch, filters, *positions), 0, FLOAT32)
    moves = reshape(cast(offsets, FLOAT32), (sets, taps, rank, count))
    points = add(moves, add(*_tap_coordinates(windows, positions))).permute((0, 1, 3, 2))
    images = reshape(x, (sets, channels // offset_groups, *sizes))
    flat = reshape(points, (sets, taps * count, rank))
    columns = _interpolate(images, flat, Interpolate("linear", "zeros"))
    if mask:
        columns = multiply(columns, reshape(mask, (sets, 1, taps * count)))
    depth = channels // groups * taps
    matrices = reshape(weight, (groups, filters // groups, depth))
    y = product(matrices, reshape(columns, (batch, groups, depth, count)))
    return reshape(y, (batch, filters, *positions))
