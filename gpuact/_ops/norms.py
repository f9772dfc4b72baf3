"""Normalisation layers. All compute in float32, and round once to the dtype of `x`."""

import math
from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import ShapeError
from gpuact._core.view import Shape
from gpuact._ops.node import Value, per_channel, reshape
from gpuact._ops.normalize import standardize
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, power, require_float, subtract
from gpuact._ops.pool import Pool, pool
from gpuact._ops.reduce import mean
from gpuact._ops.window import Window


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """Returns the mean and the variance over `axes`, which are kept with size 1."""
    centre = mean(cast(x, FLOAT32), axes, keepdims=True)
    deviation = subtract(x, centre)
    return centre, mean(multiply(deviation, deviation), axes, keepdims=True)


def standard_deviation(variance: Value, eps: float) -> Value:
    return apply("sqrt", add(cast(variance, FLOAT32), eps))


def affine(y: Value, scale: Value | None, shift: Value | None) -> Value:
    y = y if scale is None else multiply(y, scale)
    return y if shift is None else add(y, shift)


def layer_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    shape: Shape,
    eps: float,
    centred: bool = True,
) -> Value:
    """Layer norm over the last axes, whose sizes are `shape`. RMS norm if not `centred`."""
    label, given = "layer_norm" if centred else "rms_norm", {"weight": weight, "bias": bias}
    require_float(label, x, *(value for value in given.values() if value is not None))
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(
            f"{label}: normalized_shape is {shape}, but x has shape {x.shape}. "
            "Pass the sizes of the last axes of x."
        )
    for name, value in given.items():
        if value is not None and value.shape != shape:
            raise ShapeError(f"{label}: {name} has shape {value.shape}. It must be {shape}.")
    y = standardize(x, range(x.ndim - len(shape), x.ndim), eps, centred)
    return cast(affine(y, weight, bias), x.dtype)


def batch_norm(x: Value, centre: Value, factor: Value, shift: Value) -> Value:
    """Returns (x − centre) · factor + shift. `factor` is scale / sqrt(variance + eps)."""
    return cast(affine(subtract(cast(x, FLOAT32), centre), factor, shift), x.dtype)


def instance_norm(x: Value, scale: Value, shift: Value, eps: float) -> Value:
    if x.ndim < 3:
        raise ShapeError(
            f"instance_norm: shape {x.shape} is not (N, C, D, ...). It needs at least three axes."
        )
    y = standardize(x, range(2, x.ndim), eps)
    return cast(affine(y, per_channel(scale, x), per_channel(shift, x)), x.dtype)


def group_norm(
    x: Value,
    groups: int,
    scale: Value | None,
    shift: Value | None,
    eps: float,
    per_group: bool = False,
) -> Value:
    """Group norm. `scale` and `shift` have one value per channel, or per group if `per_group`."""
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise ShapeError(
            f"group_norm: {groups} groups do not divide the channels of shape {x.shape}."
        )
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = standardize(grouped, range(2, grouped.ndim), eps)
    y = y if per_group else reshape(y, x.shape)
    y = affine(y, scale and per_channel(scale, y), shift and per_channel(shift, y))
    return reshape(cast(y, x.dtype), x.shape)


def local_response_norm(x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    """Returns x / (bias + alpha · m) ** beta, with m the mean of x² over `size` nearby channels."""
    if x.ndim < 3 or size < 1:
        raise ShapeError(
            f"local_response_norm: x has shape {x.shape} and size is {size}. "
            "It takes (N, C, D, ...) and a positive size."
        )
    wide = cast(x, FLOAT32)
    squares = reshape(multiply(wide, wide), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    nearby = Window(size, before=(size - 1) // 2, after=size // 2)
    sums = reshape(pool(squares, Pool("sum", nearby, Window(1))), x.shape)
    return cast(divide(wide, power(add(multiply(sums, alpha / size), bias), beta)), x.dtype)
