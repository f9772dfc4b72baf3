"""Variance and differences, and sums and products in a dtype of the caller's choice."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gpuact._core.dtypes import BOOL, FLOAT32, INT64, DType, is_float
from gpuact._core.errors import ShapeError
from gpuact._core.view import Shape
from gpuact._ops.elementwise import isfinite, isnan
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Copy, Node, Value, full
from gpuact._ops.pointwise import (
    Operand,
    add,
    apply,
    cast,
    common_type,
    divide,
    multiply,
    pointwise,
    subtract,
    where,
)
from gpuact._ops.reduce import accumulate, mean, running, running_from_identity, unwrapped


@dataclass(frozen=True)
class Detach(Copy):
    """A copy through which no gradient flows."""

    def gradient(self, node: Node, grad: Value, position: int) -> None:  # type: ignore[override]
        return None


def detached(x: Value) -> Value:
    return pointwise(Detach(), (x,), x.dtype)


def _terms(x: Value, dtype: DType | None) -> tuple[Value, DType]:
    """Returns the elements to sum or multiply, cast to `dtype` if given, and the result's dtype."""
    if dtype is not None:
        return cast(x, dtype), dtype
    return x, x.dtype if is_float(x.dtype) else INT64


def _folded(fold: Callable[[str, Value], Value], name: str, terms: Value) -> Value:
    """Applies the reduction `fold`, and corrects float products that overflow before a zero.

    A product of finite numbers that include a zero is 0. Computed directly, it may be inf · 0 =
    NaN.
    """
    found = fold(name, terms)
    if name != "prod" or not is_float(terms.dtype):
        return found
    # The largest mark is 1 exactly when the terms include a zero, but no infinity or NaN.
    marks = where(isfinite(terms), apply("equal", terms, 0), 2)
    is_lost = multiply(isnan(found), apply("equal", fold("max", marks), 1))
    return where(is_lost, 0, found)


def reduction(x: Value, name: str, axes: Shape, keepdims: bool, dtype: DType | None) -> Value:
    """Returns the sum or the product over `axes`. `name` is "sum" or "prod"."""
    terms, result = _terms(x, dtype)
    return cast(_folded(partial(accumulate, axes=axes, keepdims=keepdims), name, terms), result)


def cumulative(x: Value, name: str, axis: int, has_initial: bool, dtype: DType | None) -> Value:
    """Returns the cumulative sum or product along `axis`. `name` is "sum" or "prod"."""
    terms, result = _terms(x, dtype)
    fold = partial(running_from_identity if has_initial else running, axis=axis)
    return cast(_folded(fold, name, terms), result)


def truth(x: Value, name: str, axes: Shape, keepdims: bool) -> Value:
    """Computes `all` over `axes` if `name` is "min", or `any` if it is "max"."""
    return cast(accumulate(name, cast(x, BOOL), axes, keepdims), BOOL)


def count_nonzero(x: Value, axes: Shape, keepdims: bool) -> Value:
    return accumulate("sum", cast(x, BOOL), axes, keepdims)


def variance(x: Value, axes: Shape, keepdims: bool, divisor: Operand, root: bool) -> Value:
    """Returns the sum of squared deviations divided by `divisor`, or its square root if `root`."""
    deviations = _deviations(x, axes) if x.size else cast(x, FLOAT32)
    found = divide(accumulate("sum", multiply(deviations, deviations), axes, keepdims), divisor)
    if root:
        # The `where` changes no value. It makes the gradient 0 at 0, where sqrt's slope is
        # infinite.
        found = apply("sqrt", where(apply("equal", found, 0), 0, found))
    return cast(found, x.dtype) if is_float(x.dtype) else found


def _deviations(x: Value, axes: Shape) -> Value:
    """Returns x − mean(x) in float32.

    To stay accurate when the mean is large, and to give exactly 0 for a constant row, it works in
    two steps. It subtracts a rough estimate of the mean, based on the row's first element, and then
    subtracts the mean of what is left.
    """
    first = x
    for axis in axes:
        first = first.narrow(axis, 0, 1)
    offsets = subtract(cast(x, FLOAT32), cast(first, FLOAT32))
    if is_float(x.dtype):
        estimate = add(first, mean(offsets, axes, keepdims=True))
        # If the offsets overflow, the variance must come out infinite rather than NaN.
        estimate = where(isfinite(estimate), estimate, 0)
        rough = subtract(x, detached(estimate))
    else:
        rough = unwrapped(subtract(cast(x, INT64), first), offsets)
    return subtract(rough, mean(rough, axes, keepdims=True))


def difference(x: Value, before: Operand | None, after: Operand | None, axis: int, n: int) -> Value:
    """Returns the `n`-th difference along `axis`, as `np.diff` with prepend and append."""
    parts = [part for part in (before, x, after) if part is not None]
    if len(parts) > 1:
        dtype = common_type(*parts)
        x = concatenate([_as_end(part, x.shape, axis, dtype) for part in parts], axis)
    for _ in range(min(n, x.shape[axis])):
        count = x.shape[axis] - 1
        name = "not_equal" if x.dtype == BOOL else "subtract"
        x = apply(name, x.narrow(axis, 1, count), x.narrow(axis, 0, count))
    return x


def _as_end(part: Operand, shape: Shape, axis: int, dtype: DType) -> Value:
    """Prepares `diff`'s prepend or append for concatenation along `axis`. A scalar is broadcast."""
    layer = (*shape[:axis], 1, *shape[axis + 1 :])
    if not isinstance(part, Value):
        return full(layer, part, dtype, "diff")
    if part.ndim == 0:
        return cast(part, dtype).expand(layer)
    if part.ndim != len(shape) or (*part.shape[:axis], 1, *part.shape[axis + 1 :]) != layer:
        raise ShapeError(
            f"diff: cannot join shape {part.shape} to {shape}. prepend and append must be "
            f"numbers, or differ from x only along axis {axis}."
        )
    return cast(part, dtype)
