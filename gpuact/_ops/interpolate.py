"""Reading images between their pixels: at a grid's points, or at a convolution's moved taps."""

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

# For each mode, the pixels that a point weighs along one axis.
TAPS = {"linear": 2, "nearest": 1, "cubic": 4}
PADDINGS = ("zeros", "border", "reflection")
# The pixels that a point may weigh in all: those of a cubic in five dimensions.
_MAX_TAPS = 1024


@dataclass(frozen=True)
class Interpolate(Op):
    """Images, (N, C, …), at (N, P, axes) coordinates in pixels. The node is (N, C, P)."""

    kind = Kind.CONTRACTION
    mode: str
    padding: str
    # Whether a reflection turns at the centres of the outer pixels, or else at their edges.
    align_corners: bool = False


def _interpolate(x: Value, points: Value, op: Interpolate) -> Value:
    """As float32. A point with a NaN coordinate gives NaN."""
    shape, taps = (*x.shape[:2], points.shape[1]), TAPS[op.mode] ** (x.ndim - 2)
    if taps > _MAX_TAPS:
        raise LimitError(
            f"{op.mode} interpolation over {x.ndim - 2} axes weighs {taps:,} pixels for each "
            f"point, and the limit is {_MAX_TAPS:,}. Use nearest."
        )
    if x.size == 0:
        return full(shape, 0, FLOAT32)
    source = x if is_float(x.dtype) else cast(x, FLOAT32)
    return make(op, (source, points), shape, FLOAT32)


def grid_sample(x: Value, grid: Value, op: Interpolate) -> Value:
    """`grid`, (N, …, axes), runs from −1 to 1 over the image, and has the innermost axis first."""
    rank = x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ShapeError(
            f"grid_sample: x has shape {x.shape} and the grid {grid.shape}. They must be "
            "(N, C, H, W) and (N, H', W', 2), or alike with another number of axes."
        )
    flat = reshape(grid, (x.shape[0], math.prod(grid.shape[1:-1]), rank))
    sizes = np.array(x.shape[:1:-1], FLOAT32) - op.align_corners
    doubled = multiply(add(cast(flat, FLOAT32), 1.0), constant(sizes))
    points = multiply(doubled if op.align_corners else subtract(doubled, 1.0), 0.5)
    y = _interpolate(x, points.narrow(2, rank - 1, rank, -1), op)
    return cast(reshape(y, x.shape[:2] + grid.shape[1:-1]), x.dtype)


def _tap_coordinates(windows: Sequence[Window], positions: Sequence[int]) -> tuple[Value, Value]:
    """(taps, axes, 1) and (axes, positions). Their sum is where a plain convolution reads."""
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
    """A convolution whose taps move by `offsets`, and are weighed by `mask`. As float32."""
    (batch, channels, *sizes), filters, rank = x.shape, weight.shape[0], len(windows)
    fits = min(groups, offset_groups) > 0 and channels == weight.shape[1] * groups
    if not fits or filters % groups or channels % offset_groups:
        raise ShapeError(
            f"deform_conv: weight {weight.shape}, in {groups} groups and with {offset_groups} "
            f"groups of offsets, does not fit an input of shape {x.shape}."
        )
    positions = [w.positions("deform_conv", size) for w, size in zip(windows, sizes)]
    taps, count, sets = math.prod(weight.shape[2:]), math.prod(positions), batch * offset_groups
    for name, given, each in (("offsets", offsets, rank), ("mask", mask, 1)):
        wanted = (batch, offset_groups * taps * each, *positions)
        if given and given.shape != wanted:
            raise ShapeError(f"deform_conv: {name} of shape {given.shape} must have {wanted}.")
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
