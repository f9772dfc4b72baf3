"""Arrays computed from the element index: evenly spaced numbers, diagonals and triangle masks."""

import math

from gpuact._core.dtypes import FLOAT32, DType
from gpuact._core.view import Shape
from gpuact._ops.node import Value, along, arange, copy
from gpuact._ops.pointwise import Operand, add, apply, cast, multiply, subtract, where

# A float range is computed in fixed point with this many fraction bits. In float32, the rounding
# error of the step would grow too large over a long range.
_FIXED_BITS = 60


def integers(first: Operand, step: Operand, count: int, dtype: DType) -> Value:
    return copy(cast(add(multiply(arange(count), step), first), dtype))


def fixed_point(
    first: float, last: float, step: float, count: int
) -> tuple[int, float, int, int, float]:
    """Returns the first five arguments of `floats` for the range first, first + step, … last.

    Elements are computed from the *anchor*, the element nearest to zero, which avoids cancellation.
    The results are the anchor's index and value, the anchor and the step in fixed point, and the
    power of two that scales the fixed-point numbers.
    """
    index = round(min(max(-first / step, 0), count - 1)) if step else 0
    anchor = last if index == count - 1 else first + index * step
    exponent = math.frexp(max(abs(first), abs(last)))[1] - 1
    start, stride = (round(math.ldexp(x, _FIXED_BITS - exponent)) for x in (anchor, step))
    return index, anchor, start, stride, 2.0**exponent


def floats(
    index: Operand,
    anchor: Operand,
    start: Operand,
    stride: Operand,
    scale: Operand,
    count: int,
    dtype: DType,
) -> Value:
    """Returns `count` evenly spaced floats. The other operands come from `fixed_point`."""
    steps = subtract(arange(count), index)
    fixed = cast(add(multiply(steps, stride), start), FLOAT32)
    scaled = multiply(multiply(fixed, 2.0**-_FIXED_BITS), scale)
    return cast(where(apply("equal", steps, 0), anchor, scaled), dtype)


def diagonal_numbers(shape: Shape) -> Value:
    """Returns column − row for each element of a matrix: 0 on the diagonal, positive above it."""
    return subtract(arange(shape[-1]), along(arange(shape[-2]), 0, 2))


def eye(k: Operand, shape: Shape, dtype: DType) -> Value:
    return cast(apply("equal", diagonal_numbers(shape), k), dtype)


def triangle(x: Value, k: Operand, is_upper: bool) -> Value:
    numbers = diagonal_numbers(x.shape)
    kept = apply("less_equal", k, numbers) if is_upper else apply("less_equal", numbers, k)
    return where(kept, x, False)
