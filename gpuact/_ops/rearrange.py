"""Joining, rolling and repeating. Each result is a new array."""

from typing import Any

from gpuact._core.view import Shape
from gpuact._ops.movement import concatenate, repeat
from gpuact._ops.node import Value, arange, copy, full
from gpuact._ops.reduce import accumulate, running_sum
from gpuact._ops.search import count_before


def join(*values_and_axis: Any) -> Value:
    *values, axis = values_and_axis
    return concatenate(values, axis)


def roll(x: Value, shifts: Shape) -> Value:
    """There is a shift for each axis, from 0 up to its size."""
    for axis, shift in enumerate(shifts):
        if shift:
            rest = x.shape[axis] - shift
            x = concatenate([x.narrow(axis, rest, shift), x.narrow(axis, 0, rest)], axis)
    return copy(x)


def repeat_each(x: Value, axis: int, times: int) -> Value:
    return copy(repeat(x, axis, times, each=True))


def summary(counts: Value) -> Value:
    """The least of a vector's elements and 0, the greatest of those, and their sum."""
    padded = concatenate([counts, full((1,), 0, counts.dtype)], 0)
    return concatenate([accumulate(name, padded, (0,), True) for name in ("min", "max", "sum")], 0)


def repeated_indices(counts: Value, total: int) -> Value:
    """Each index of a vector, as many times as the element there says."""
    return count_before(running_sum(counts, 0), arange(total), True)
