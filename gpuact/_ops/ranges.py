"""Evenly spaced numbers, and the triangles and diagonals of matrices, all made from the index."""

import math

from gpuact._core.dtypes import FLOAT32, DType
from gpuact._core.view import Shape
from gpuact._ops.node import Value, along, arange, copy
from gpuact._ops.pointwise import Operand, add, apply, cast, multiply, subtract, where

# Floats are stepped in integers with this many bits, as float32 would round the step too coarsely.
_FIXED_BITS = 60


def integers(first: Operand, step: Operand, count: int, dtype: DType) -> Value:
    return copy(cast(add(multiply(arange(count), step), first), dtype))


def fixed_point(
    first: float, last: float, step: float, count: int
) -> tuple[int, float, int, int, float]:
    """The operands with which `floats` gives first, first + step, … last.

    Each is measured from the one nearest to zero, the anchor, so that no digits cancel.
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
    steps = subtract(arange(count), index)
    fixed = cast(add(multiply(steps, stride), start), FLOAT32)
    scaled = multiply(multiply(fixed, 2.0**-_FIXED_BITS), scale)
    return cast(where(apply("equal", steps, 0), anchor, scaled), dtype)


def diagonal_numbers(shape: Shape) -> Value:
    """For each element of a matrix, how far it is above the main diagonal."""
    return subtract(arange(shape[-1]), along(arange(shape[-2]), 0, 2))


def eye(k: Operand, shape: Shape, dtype: DType) -> Value:
    return cast(apply("equal", diagonal_numbers(shape), k), dtype)


def triangle(x: Value, k: Operand, is_upper: bool) -> Value:
    numbers = diagonal_numbers(x.shape)
    kept = apply("less_equal", k, numbers) if is_upper else apply("less_equal", numbers, k)
    return where(kept, x, False)
