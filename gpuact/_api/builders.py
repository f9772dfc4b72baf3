"""Builders: small functions that take operands and then options, and build an op's graph.

They adapt ops to the order in which `dispatch` passes arguments. A builder is part of the key under
which its program is cached, so it must be a module-level function. A lambda would be a new object
at each call, and would always miss the cache.
"""

from typing import Any

from gpuact._core.dtypes import DType
from gpuact._core.errors import DTypeError, ShapeError
from gpuact._core.view import Shape
from gpuact._ops import pointwise, reduce, subscript
from gpuact._ops.node import Node, Value, copy


def square(base: pointwise.Operand, kind: type) -> Value:
    """Builds `base ** 2`. `kind` is the exponent's type, int or float, which affects the dtype."""
    return pointwise.power(base, kind(2))


def compute_into(out: Value, *arguments: Any) -> Node:
    """Implements `out=`: builds an op, and writes its result into `out`.

    The last of `arguments` is the op's builder. The others are passed to that builder.
    """
    result = arguments[-1](*arguments[:-1])
    if out.shape != result.shape:
        raise ShapeError(
            f"out has shape {out.shape}, but the result has shape {result.shape}. They must match."
        )
    if out.dtype != result.dtype:
        raise DTypeError(
            f"out has dtype {out.dtype}, but the result has dtype {result.dtype}. They must match."
        )
    return subscript.assign(out, result)


def largest(x: Value, axes: Shape, keepdims: bool) -> Value:
    return reduce.extreme("max", x, axes, keepdims)


def smallest(x: Value, axes: Shape, keepdims: bool) -> Value:
    return reduce.extreme("min", x, axes, keepdims)


def row_major_copy(x: Value, dtype: DType) -> Value:
    return copy(pointwise.cast(x, dtype))


def unary(x: Value, name: str) -> Value:
    return pointwise.apply(name, x)


def pairwise(a: pointwise.Operand, b: pointwise.Operand, name: str) -> Value:
    return pointwise.apply(name, a, b)


def choose(mask: Value, a: pointwise.Operand, b: pointwise.Operand, is_number: bool) -> Value:
    """Builds `ga.where`.

    A condition that was a plain number arrives as a vector of length 1, with `is_number` set.
    """
    return pointwise.where(mask.select(0, 0) if is_number else mask, a, b)


def pick(x: Value, *indices_and_picks: Any) -> Value:
    *indices, picks = indices_and_picks
    return subscript.pick(x, indices, picks)


def assign_picked(target: Value, value: Any, *indices_and_picks: Any) -> Node:
    *indices, picks = indices_and_picks
    return subscript.assign_picked(target, value, indices, picks)
