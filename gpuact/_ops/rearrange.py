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
    """Rolls each axis by its entry in `shifts`, which must lie between 0 and the axis' size."""
    for axis, shift in enumerate(shifts):
        if shift:
            rest = x.shape[axis] - shift
            x = concatenate([x.narrow(axis, rest, shift), x.narrow(axis, 0, rest)], axis)
    return copy(x)


def repeat_each(x: Value, axis: int, times: int) -> Value:
    return copy(repeat(x, axis, times, each=True))


def summary(counts: Value) -> Value:
    """Returns the minimum, the maximum and the sum of the vector `counts` with a 0 appended."""
    padded = concatenate([counts, full((1,), 0, counts.dtype)], 0)
    return concatenate([accumulate(name, padded, (0,), True) for name in ("min", "max", "sum")], 0)


def repeated_indices(counts: Value, total: int) -> Value:
    """Returns each index i repeated `counts[i]` times. `total` is the sum of the counts."""
    return count_before(running_sum(counts, 0), arange(total), True)
