"""Ops with their arguments in the order that `dispatch` passes them: operands, then options.

A builder is part of its plan's key, so each has to be a lasting function, never a lambda.
"""

from typing import Any

from gpuact._core.dtypes import DType
from gpuact._core.errors import DTypeError, ShapeError
from gpuact._core.view import Shape
from gpuact._ops import pointwise, reduce, subscript
from gpuact._ops.node import Node, Value, copy


def square(base: pointwise.Operand, kind: type) -> Value:
    return pointwise.power(base, kind(2))


def compute_into(out: Value, *arguments: Any) -> Node:
    """Serves `out=`. The last argument is an op's builder, and the others are passed to it."""
    result = arguments[-1](*arguments[:-1])
    if out.shape != result.shape:
        raise ShapeError(f"out has shape {out.shape}. It must have the result's, {result.shape}.")
    if out.dtype != result.dtype:
        raise DTypeError(f"out is {out.dtype}. It must have the result's dtype, {result.dtype}.")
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
    return pointwise.where(mask.select(0, 0) if is_number else mask, a, b)


def pick(x: Value, *indices_and_picks: Any) -> Value:
    *indices, picks = indices_and_picks
    return subscript.pick(x, indices, picks)


def assign_picked(target: Value, value: Any, *indices_and_picks: Any) -> Node:
    *indices, picks = indices_and_picks
    return subscript.assign_picked(target, value, indices, picks)
