"""Resize, one axis after another. The host works out which inputs each output weighs, and how."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT32, Array, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, along, operator
from gpuact._onnx.operators.views import repeat
from gpuact._onnx.tensors import checked_shape
from gpuact._ops.constant import check_fits_host, constant
from gpuact._ops.movement import take
from gpuact._ops.node import Value, full
from gpuact._ops.pointwise import add, cast, multiply, where
from gpuact._ops.reduce import accumulate

_TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
# Up to this many taps are terms of one pointwise kernel; more are summed by a reduction.
_MAX_UNROLLED = 2


class _Axis(NamedTuple):
    length: int
    size: int
    # Given by the model, or None if it is exactly size / length.
    scale: float | None
    start: float = 0.0
    end: float = 1.0


def _axes(site: Site, x: Value, *given: Value | None) -> dict[int, _Axis]:
    roi, sizes = site.numbers(given[0]), checked_shape(site.numbers(given[2]))
    factors = site.numbers(given[1], "scales")
    if site.opset < 7:
        factors = [1, 1, site.get("height_scale"), site.get("width_scale")]
    axes = site.axes(None, x.shape) or tuple(range(x.ndim))
    lengths = [x.shape[axis] for axis in axes]
    require(
        sorted(map(len, (factors, sizes))) == [0, len(axes)],
        f"it needs either scales or sizes, for each of {len(axes)} axes.",
    )
    scales: list[float | None] = [None] * len(axes)
    policy = site.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if factors:
        require(all(0 < scale < 2**31 for scale in factors), f"scales {factors} are not positive.")
        # In float32, as exporters reckon: a scale of 0.7 takes 10 to 7.
        sizes = tuple(int(_product(scale, length)) for scale, length in zip(factors, lengths))
        scales = list(factors)
    elif policy != "stretch":
        scale = (min if policy == "not_larger" else max)(s / n for s, n in zip(sizes, lengths))
        sizes, scales = tuple(int(scale * n + 0.5) for n in lengths), [scale] * len(axes)
    if site.get("coordinate_transformation_mode") != "tf_crop_and_resize" or not roi:
        roi = [0.0] * len(axes) + [1.0] * len(axes)
    require(len(roi) == 2 * len(axes) and np.isfinite(roi).all(), f"roi {roi} is no region.")
    return dict(zip(axes, map(_Axis, lengths, sizes, scales, roi, roi[len(axes) :])))


def _product(scale: float, length: int) -> float:
    return float(np.float32(scale * length)) if scale * length < 2**24 else scale * length


def _coordinates(transform: str, axis: _Axis) -> Array:
    """Where each output lies among the inputs."""
    length, size, scale, start, end = axis
    outputs = np.arange(size, dtype=np.float64)
    width = size if scale is None else _product(scale, length)

    def unscaled(x: Array) -> Array:
        quotient: Array = x * length / size if scale is None else x / scale
        if scale is None:
            return quotient
        # A float32 scale stands for the ratio that it rounds: 3 / 0.6 is 5, and not just below.
        nearest_half = np.round(quotient * 2) / 2
        is_tie = abs(quotient - nearest_half) <= np.minimum(quotient * 2**-24, 0.25 / scale)
        return np.where(is_tie, nearest_half, quotient)

    if transform in ("align_corners", "tf_crop_and_resize"):
        if width != size and size > 1:
            raise UnsupportedError(
                f"{transform} with a scale that takes {length} to {width:g} is ambiguous: "
                "runtimes disagree on it. Give sizes instead of scales."
            )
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


def _taps(site: Site, mode: str, axis: _Axis, places: Array) -> tuple[Array, Array]:
    """Indices and weights, both of shape (taps, outputs)."""
    stretch = min(axis.scale or axis.size / axis.length, 1) if site.get("antialias") else 1
    reach = math.ceil((2 if mode == "cubic" else 1) / stretch)
    check_fits_host(2 * reach * axis.size)
    indices = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    d = abs(indices - places) * stretch
    if mode == "cubic":
        a = site.get("cubic_coeff_a")
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    else:
        weights = np.maximum(1 - d, 0)
    if site.get("exclude_outside"):
        weights *= (indices >= 0) & (indices < axis.length)
    sums = weights.sum(axis=0)
    # A tap with no weight reads the nearest input, so that it spreads no NaN or infinity.
    indices = np.where(weights == 0, np.round(places), indices)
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

    if len(indices) <= _MAX_UNROLLED:
        return reduce(add, map(weighed, indices, weights))
    return accumulate("sum", weighed(indices, weights), (axis,))


@operator("Resize", "Upsample")
def resize(site: Site, x: Value, *inputs: Value | None) -> Value:
    given = [None, *inputs, None, None] if site.opset < 11 else [*inputs, None, None, None]
    axes = _axes(site, x, *given[:3])
    mode = site.choice("mode", "nearest", "linear", "bilinear", "cubic")
    transform = site.choice("coordinate_transformation_mode", *_TRANSFORMS)
    shape = checked_shape(axes[a].size if a in axes else size for a, size in enumerate(x.shape))
    if 0 in shape:
        return full(shape, 0, x.dtype)
    require(x.size, f"shape {x.shape} has nothing to resize.")
    if mode != "nearest" and not is_float(x.dtype):
        raise UnsupportedError(f"{mode} interpolation takes floats. Add a Cast.")
    if shape == x.shape and transform != "tf_crop_and_resize":
        # ONNX's formula would shift the pixels under a scale such as 1.1; its runtime does not.
        return x
    y, insides = x, []
    # Shrinking first keeps what lies between two axes no larger than both ends.
    for index, axis in sorted(axes.items(), key=lambda item: item[1].size / item[1].length):
        if axis in (_Axis(axis.size, axis.size, None), _Axis(axis.size, axis.size, 1.0)):
            continue
        check_fits_host(axis.size)
        places = _coordinates(transform, axis)
        if mode == "nearest":
            rounding = site.choice("nearest_mode", *_ROUNDINGS)
            # Opset 10 has no nearest_mode, and rounds up where it shrinks.
            rounding = "ceil" if site.opset < 11 and (axis.scale or 1) < 1 else rounding
            y = _picked(y, _ROUNDINGS[rounding](places), index)
        else:
            y = _interpolated(y, index, *_taps(site, mode, axis, places))
        if transform == "tf_crop_and_resize":
            insides.append(
                along(constant((places >= 0) & (places <= axis.length - 1)), index, x.ndim)
            )
    for inside in insides:
        y = where(inside, y, full((), site.get("extrapolation_value"), x.dtype))
    return cast(y, x.dtype)
