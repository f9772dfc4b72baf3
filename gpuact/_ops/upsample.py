"""PyTorch's `interpolate`, computed one axis at a time.

Each output is a weighted sum of a few inputs, its *taps*. The host computes tables of their indices
and weights, which `resample` takes as operands.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT32, Array, is_float
from gpuact._ops.constant import check_fits_host
from gpuact._ops.movement import repeat, take
from gpuact._ops.node import Value, along, copy
from gpuact._ops.pointwise import add, apply, cast, multiply, saturating_cast
from gpuact._ops.reduce import accumulate
from gpuact._ops.resize import MAX_UNROLLED, cubic_weights


class Stretch(NamedTuple):
    """How one axis is resized, from `length` elements to `size`."""

    length: int
    size: int
    # The distance between neighbouring outputs, measured in input elements.
    step: float


class Taps(NamedTuple):
    """The input indices and the weights of each output, both of shape (taps, outputs).

    If `weights` is None, each output is a copy of one input.
    """

    indices: Array
    weights: Array | None = None


def nearest_taps(axis: Stretch, is_exact: bool) -> Taps:
    """Returns the taps for "nearest", or for "nearest-exact" if `is_exact`.

    Coordinates are rounded to float32 as in PyTorch, because the rounding can decide which of two
    neighbours is picked.
    """
    check_fits_host(axis.size)
    outputs = np.arange(axis.size) + (0.5 if is_exact else 0.0)
    places = (outputs * float(np.float32(axis.step))).astype(FLOAT32)
    return Taps(np.minimum(places.astype(np.int64), axis.length - 1).astype(INT32)[None])


def area_taps(axis: Stretch) -> Taps:
    """Returns the taps for "area": each output is the plain mean of the inputs that it overlaps."""
    check_fits_host(axis.length + 2 * axis.size)
    edges = np.arange(axis.size + 1) * axis.length
    starts, ends = edges[:-1] // axis.size, -(-edges[1:] // axis.size)
    indices = starts + np.arange((ends - starts).max())[:, None]
    return _normalized(indices, (indices < ends).astype(np.float64), axis)


def _triangle(distances: Array) -> Array:
    return np.where(distances < 1, 1 - distances, 0)


def _lanczos(distances: Array) -> Array:
    return np.where(distances < 3, np.sinc(distances) * np.sinc(distances / 3), 0)


# Maps (mode, antialias) to the filter's radius and its weight as a function of the distance. Any
# other mode uses the triangle filter, which is linear interpolation.
_FILTERS: dict[tuple[str, bool], tuple[int, Callable[[Array], Array]]] = {
    ("bicubic", False): (2, lambda distances: cubic_weights(distances, -0.75)),
    ("bicubic", True): (2, lambda distances: cubic_weights(distances, -0.5)),
    ("lanczos", True): (3, _lanczos),
}


def filter_taps(axis: Stretch, mode: str, align_corners: bool, antialias: bool) -> Taps:
    """Returns the taps for the linear, bicubic and Lanczos modes.

    A tap outside the input reads the element at the edge. With antialiasing, it is dropped instead.
    """
    radius, weigh = _FILTERS.get((mode, antialias), (1, _triangle))
    step = (
        (axis.length - 1) / max(axis.size - 1, 1) * (axis.size > 1) if align_corners else axis.step
    )
    widening = max(step, 1) if antialias else 1
    reach = math.ceil(radius * widening)
    check_fits_host(2 * reach * axis.size)
    # With antialiasing, PyTorch applies the half-pixel offset even if `align_corners` is set.
    half = 0 if align_corners and not antialias else 0.5
    centres = (np.arange(axis.size) + half) * step - half
    indices = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
    weights = weigh(abs(indices - centres) / widening)
    if antialias:
        weights *= (indices >= 0) & (indices < axis.length)
    return _normalized(indices, weights, axis)


def _normalized(indices: Array, weights: Array, axis: Stretch) -> Taps:
    # Point each zero-weight tap at the input with the largest weight. Otherwise it could pick up an
    # unrelated NaN, which times 0 is still NaN.
    heaviest = np.take_along_axis(indices, weights.argmax(axis=0)[None], axis=0)
    indices = np.where(weights == 0, heaviest, indices).clip(0, axis.length - 1)
    sums = weights.sum(axis=0)
    return Taps(indices.astype(INT32), (weights / np.where(sums == 0, 1, sums)).astype(FLOAT32))


def repeats_in(taps: Taps, length: int) -> int:
    """If the taps just repeat each input n times, returns n. Otherwise returns 0."""
    times = taps.indices.size // length
    is_plain = taps.weights is None and np.array_equal(
        taps.indices[0], np.arange(length).repeat(times)
    )
    return times if is_plain else 0


def resample(x: Value, *tables_and_steps: Any) -> Value:
    """Resizes `x`, one axis per step.

    The arguments after `x` are the indices and the weights of each step in turn (see `Taps`). The
    last argument has an (axis, repeats) pair for each step, with `repeats` from `repeats_in`.
    """
    *tables, steps = tables_and_steps
    y = x
    for (axis, times), indices, weights in zip(steps, tables[::2], tables[1::2]):
        if times:
            y = repeat(y, axis, times, each=True)
        elif weights is None:
            y = take(y, indices.select(0, 0), axis)
        else:
            y = _weighed(y, axis, indices, weights)
    if is_float(y.dtype) and not is_float(x.dtype):
        return saturating_cast(apply("floor", add(y, 0.5)), x.dtype)
    return copy(y) if y.node is x.node else cast(y, x.dtype)


def _weighed(x: Value, axis: int, indices: Value, weights: Value) -> Value:
    def terms(picks: Value, factors: Value) -> Value:
        taken = take(x, picks, axis)
        return multiply(taken, along(factors, axis, taken.ndim))

    if indices.shape[0] > MAX_UNROLLED:
        return accumulate("sum", terms(indices, weights), (axis,))
    taps = range(indices.shape[0])
    return reduce(add, (terms(indices.select(0, tap), weights.select(0, tap)) for tap in taps))
