"""Fits the steps that work along an axis to the shape of the array in a file."""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

import gpuact as ga
from gpuact._cli.files import Header, load_array
from gpuact._cli.steps import GATES, SOFTMAXES, AxisStep
from gpuact._core.dtypes import Array
from gpuact._core.errors import ParameterError, ShapeError
from gpuact._core.view import Shape


class AlongAxis(NamedTuple):
    """A step that sees the file's values as a C-order array of shape (outer, length, inner).

    It works along the middle axis. Each index of the first axis is a *slab*: `length * inner`
    consecutive values whose results depend on no other value.
    """

    name: str
    outer: int
    length: int
    inner: int
    # For prelu, one slope for each index of the axis.
    slopes: Array | None = None

    def __call__(self, x: ga.Tensor) -> ga.Tensor:
        """Applies the step to a flat tensor of whole slabs."""
        weight = () if self.slopes is None else (self.slopes,)
        slabs = x.reshape(-1, self.length, self.inner)
        result: ga.Tensor = getattr(ga, self.name)(slabs, *weight, axis=1)
        return result.reshape(-1)


class _OneSlope(NamedTuple):
    """prelu with a single slope, which is elementwise."""

    slope: Array

    def __call__(self, x: ga.Tensor) -> ga.Tensor:
        return ga.prelu(x, self.slope)


Step: TypeAlias = ga.Activation | _OneSlope | AlongAxis


def fit_chain(
    chain: Iterable[ga.Activation | AxisStep], header: Header, default_axis: int | None
) -> tuple[list[Step], Shape]:
    """The steps for the array that `header` describes, and the shape of their result."""
    shape = header.shape
    fitted: list[Step] = []
    for step in chain:
        if not isinstance(step, AxisStep):
            fitted.append(step)
            continue
        given = default_axis if step.axis is None else step.axis
        slopes = None if step.weight is None else _load_slopes(step.weight)
        if slopes is not None and slopes.size == 1:
            if step.axis is not None:
                _resolve_axis(step.name, step.axis, shape)
            fitted.append(_OneSlope(slopes))
            continue
        # The softmax of a 0-d array is that of a row with one value.
        seen = (1,) if not shape and step.name in SOFTMAXES else shape
        axis = _resolve_axis(step.name, -1 if given is None else given, seen)
        if slopes is not None:
            _check_slopes(step, slopes.size, seen, axis, is_default=given is None)
        before, after = math.prod(seen[:axis]), math.prod(seen[axis + 1 :])
        outer, inner = (after, before) if header.fortran_order else (before, after)
        fitted.append(AlongAxis(step.name, outer, seen[axis], inner, slopes))
        if step.name in GATES:
            shape = _halved(step.name, shape, axis)
    return fitted, shape


def _resolve_axis(name: str, axis: int, shape: Shape) -> int:
    if not shape:
        raise ShapeError(f"{name} works along an axis, and the array is a single number (0-d).")
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(
            f"{name} has no axis {axis} to work along, as the array has shape {shape}. "
            f"Use an axis from {-len(shape)} to {len(shape) - 1}."
        )
    return axis % len(shape)


def _halved(name: str, shape: Shape, axis: int) -> Shape:
    if shape[axis] % 2:
        raise ShapeError(
            f"{name} splits its axis in half, but axis {axis} of shape {shape} has an odd size. "
            f"Choose an even axis with {name}:axis=N or --axis."
        )
    return (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :])


def _load_slopes(weight: float | str) -> Array:
    slopes = load_array(weight) if isinstance(weight, str) else np.array(weight)
    if slopes.size not in (1, *slopes.shape):
        raise ShapeError(f"{weight} has shape {slopes.shape}, and prelu needs one row of slopes.")
    with np.errstate(over="ignore"):
        return slopes.astype(np.float32).reshape(-1)


def _check_slopes(step: AxisStep, count: int, shape: Shape, axis: int, is_default: bool) -> None:
    if shape[axis] != count:
        advice = f"Add :axis={shape.index(count)}." if count in shape else "Give that many, or one."
        raise ShapeError(
            f"{step.weight} holds {count} slopes for prelu, but axis {axis} of shape {shape} "
            f"has size {shape[axis]}. {advice}"
        )
    # This command defaults to the last axis, but PyTorch and `ga.prelu` use axis 1.
    if is_default and axis > 1 and shape[1] == count:
        raise ParameterError(
            f"The {count} slopes for prelu fit both axis 1 and the last axis of shape {shape}. "
            "Add :axis=1 or :axis=-1."
        )
