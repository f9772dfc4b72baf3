"""ONNX's Resize, computed one axis at a time.

Each output is a weighted sum of a few inputs, its *taps*. The host computes their indices and
weights, and the device gathers and sums them.
"""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT32, INT64, Array, DType, is_float
from gpuact._core.errors import ShapeError
from gpuact._ops.constant import check_fits_host, constant
from gpuact._ops.movement import repeat, take
from gpuact._ops.node import Value, along, check_size, full
from gpuact._ops.pointwise import add, apply, cast, multiply, subtract, where
from gpuact._ops.reduce import accumulate, identity

# ONNX's `coordinate_transformation_mode`s, which map an output index to an input coordinate.
TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
# Up to this many taps are added in one pointwise kernel. More taps are summed by a reduction.
MAX_UNROLLED = 2


class Axis(NamedTuple):
    """How one axis is resized, from `length` elements to `size`.

    `start` and `end` crop the input, and are fractions of the axis.
    """

    length: int
    size: int
    # The scale factor that the model gives, or None for exactly size / length.
    scale: float | None
    start: float = 0.0
    end: float = 1.0
    # For "nearest": a key of ROUNDINGS.
    rounding: str = "floor"


class Sampling(NamedTuple):
    """How an output is computed from the inputs around its coordinate."""

    # "nearest", "linear" or "cubic".
    mode: str
    transform: str
    cubic_coefficient: float = -0.75
    antialias: bool = False
    # Whether taps outside the input are dropped. Otherwise they read the element at the edge.
    exclude_outside: bool = False
    # The value of an output whose coordinate is outside the input, which only a crop can cause.
    outside: float = 0.0


def scaled_length(scale: float, length: int) -> float:
    """Returns scale · length, rounded to float32 as exporters do, so that 0.7 · 10 is exactly 7."""
    return float(np.float32(scale * length)) if scale * length < 2**24 else scale * length


def _coordinates(transform: str, axis: Axis) -> Array:
    """Returns the input coordinate of each output."""
    length, size, scale, start, end, _ = axis
    outputs = np.arange(size, dtype=np.float64)
    width = size if scale is None else scaled_length(scale, length)

    def unscaled(x: Array) -> Array:
        quotient: Array = x * length / size if scale is None else x / scale
        if scale is None:
            return quotient
        # A float32 scale only approximates the intended ratio. Snap a quotient to the nearest half
        # if it is within that error, so that 3 / 0.6 gives 5 and not slightly less.
        nearest_half = np.round(quotient * 2) / 2
        is_tie = abs(quotient - nearest_half) <= np.minimum(quotient * 2**-24, 0.25 / scale)
        return np.where(is_tie, nearest_half, quotient)

    if transform in ("align_corners", "tf_crop_and_resize"):
        if size == 1:
            return outputs + (
                0 if transform == "align_corners" else (start + end) / 2 * (length - 1)
            )
        return start * (length - 1) + outputs * (end - start) * (length - 1) / (size - 1)
    if transform == "asymmetric" or (transform == "pytorch_half_pixel" and size == 1):
        return unscaled(outputs)
    if transform == "tf_half_pixel_for_nn":
        return unscaled(outputs + 0.5)
    offset = length / 2 * (1 - size / width) if transform == "half_pixel_symmetric" else 0
    return unscaled(outputs + 0.5) - 0.5 + offset


def cubic_weights(d: Array, a: float) -> Array:
    """Evaluates Keys' cubic filter, with the coefficient `a`, at the distances `d`."""
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _taps(how: Sampling, axis: Axis, coordinates: Array) -> tuple[Array, Array]:
    """Returns the input indices and the weights of each output, both of shape (taps, outputs)."""
    stretch = min(axis.scale or axis.size / axis.length, 1) if how.antialias else 1
    reach = math.ceil((2 if how.mode == "cubic" else 1) / stretch)
    check_fits_host(2 * reach * axis.size)
    indices = np.floor(coordinates) + np.arange(1 - reach, reach + 1)[:, None]
    d = abs(indices - coordinates) * stretch
    if how.mode == "cubic":
        weights = cubic_weights(d, how.cubic_coefficient)
    else:
        weights = np.maximum(1 - d, 0)
    if how.exclude_outside:
        weights *= (indices >= 0) & (indices < axis.length)
    sums = weights.sum(axis=0)
    # Point each zero-weight tap at the nearest input. Otherwise it could pick up an unrelated NaN
    # or infinity, which times 0 is NaN.
    indices = np.where(weights == 0, np.round(coordinates), indices)
    return indices, weights / np.where(sums == 0, 1, sums)


def _picked(x: Value, indices: Array, axis: int) -> Value:
    length = x.shape[axis]
    indices = indices.clip(0, length - 1).astype(INT32)
    times = indices.size // length
    if indices.ndim == 1 and np.array_equal(indices, np.arange(length).repeat(times)):
        return repeat(x, axis, times, each=True)
    return take(x, constant(indices), axis)


def _interpolated(x: Value, axis: int, indices: Array, weights: Array) -> Value:
    def weighed(picks: Array, factors: Array) -> Value:
        taken = _picked(x, picks, axis)
        return multiply(taken, along(constant(factors.astype(FLOAT32)), axis, taken.ndim))

    if len(indices) <= MAX_UNROLLED:
        return reduce(add, map(weighed, indices, weights))
    return accumulate("sum", weighed(indices, weights), (axis,))


def _whole(y: Value, how: Sampling, dtype: DType) -> Value:
    """Converts interpolated floats to integers, clamped to the range of `dtype`.

    As in ONNX Runtime, linear interpolation without antialiasing truncates, and other modes round.
    """
    if how.mode == "linear" and not how.antialias:
        # The weights may sum to slightly less than 1, and truncation would then lower a constant
        # area by 1. So first snap values that are within rounding error of an integer.
        nearest = apply("round", y)
        error = apply("abs", subtract(y, nearest))
        y = where(apply("less", error, multiply(apply("abs", y), 2**-21)), nearest, y)
    else:
        y = apply("floor", add(y, 0.5))
    at_least = apply("maximum", cast(y, INT64), identity("max", dtype))
    return apply("minimum", at_least, min(identity("min", dtype), 2**63 - 1))


def resize(x: Value, axes: Mapping[int, Axis], how: Sampling) -> Value:
    shape = tuple(axes[a].size if a in axes else size for a, size in enumerate(x.shape))
    check_size("resize", shape)
    if 0 in shape:
        return full(shape, 0, x.dtype)
    if not x.size:
        raise ShapeError(
            f"resize: shape {x.shape} is empty, so it has nothing to resize to {shape}."
        )
    crops = how.transform == "tf_crop_and_resize"
    if shape == x.shape and not crops:
        # With a scale such as 1.1 that leaves the shape unchanged, ONNX's formula still shifts the
        # pixels. ONNX Runtime returns the input, and so do we.
        return x
    y, insides = x, []
    # Resize the shrinking axes first, so that no intermediate is larger than both input and output.
    for index, axis in sorted(axes.items(), key=lambda item: item[1].size / item[1].length):
        if (axis.length, axis.scale or 1, axis.start, axis.end) == (axis.size, 1, 0, 1):
            continue
        check_fits_host(axis.size)
        coordinates = _coordinates(how.transform, axis)
        if how.mode == "nearest":
            y = _picked(y, ROUNDINGS[axis.rounding](coordinates), index)
        else:
            y = _interpolated(y, index, *_taps(how, axis, coordinates))
        if crops:
            inside = (coordinates >= 0) & (coordinates <= axis.length - 1)
            insides.append(along(constant(inside), index, x.ndim))
    for mask in insides:
        y = where(mask, y, full((), how.outside, x.dtype))
    return cast(
        y if is_float(x.dtype) or not is_float(y.dtype) else _whole(y, how, x.dtype), x.dtype
    )
