"""Elementwise functions that have no WGSL of their own, and combine those in `catalogue.py`."""

import math

from gpuact._core.dtypes import BOOL, FLOAT16, is_float
from gpuact._core.errors import DTypeError
from gpuact._ops.node import Value, copy, full
from gpuact._ops.pointwise import Operand, apply, cast, clone, common_type, multiply, where


def positive(x: Value) -> Value:
    if x.dtype == BOOL:
        raise DTypeError("positive: does not take bool. Convert it with .astype('float32').")
    return clone(x)


def square(x: Value) -> Value:
    return multiply(x, x)


def imaginary_part(x: Value) -> Value:
    return copy(full(x.shape, 0, x.dtype))


def rounded(x: Value, name: str) -> Value:
    """Applies `name`, which is floor, ceil, round or trunc. Integers are copied unchanged."""
    return apply(name, x) if is_float(x.dtype) else clone(x)


def isnan(x: Value) -> Value:
    return apply("not_equal", x, x)


def isinf(x: Value) -> Value:
    return apply("equal", apply("abs", x), math.inf)


def isfinite(x: Value) -> Value:
    return apply("less", apply("abs", x), math.inf)


def signbit(x: Value) -> Value:
    return apply("less", apply("copysign", 1, x) if is_float(x.dtype) else x, 0)


def logical(a: Operand, b: Operand, name: str) -> Value:
    """Converts both operands to bool, and applies `name`, such as "bitwise_and"."""
    return apply(name, _truth(a), _truth(b))


def logical_not(x: Value) -> Value:
    return apply("equal", x, False)


def _truth(x: Operand) -> Value:
    return cast(x, BOOL) if isinstance(x, Value) else full((), x, BOOL)


def nextafter(a: Operand, b: Operand) -> Value:
    """Returns the next float after `a` in the direction of `b`.

    The result's dtype decides how far apart the floats are. A Python number is first rounded to it.
    """
    if common_type(a, b) != FLOAT16:
        return apply("nextafter", a, b)
    halves = [x if isinstance(x, Value) else full((), x, FLOAT16) for x in (a, b)]
    return apply("nextafter_half", *halves)


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    """Clamps `x` to the bounds, and keeps its dtype.

    Where `x` equals a bound, the gradient goes to `x` and not to the bound, as in PyTorch.
    """
    bounds = [_as_bound(bound, x) for bound in (low, high)]
    result = clone(x)
    if bounds[0] is not None:
        result = _replaced(result, bounds[0], apply("less", result, bounds[0]))
    if bounds[1] is not None:
        result = _replaced(result, bounds[1], apply("less", bounds[1], result))
    return cast(result, x.dtype)


def _as_bound(bound: Operand | None, x: Value) -> Value | None:
    if bound is None:
        return None
    if isinstance(bound, Value):
        if is_float(bound.dtype) and not is_float(x.dtype):
            raise DTypeError(
                f"clip: the result keeps the dtype of x, {x.dtype}, so a bound cannot be "
                f"{bound.dtype}. Convert x or the bound with .astype()."
            )
        return bound
    return full((), bound, x.dtype, "clip")


def _replaced(x: Value, bound: Value, is_past: Value) -> Value:
    """Returns `bound` where `is_past` is true or the bound is NaN, and `x` elsewhere."""
    if is_float(bound.dtype):
        is_past = apply("bitwise_or", is_past, isnan(bound))
    return where(is_past, bound, x)
