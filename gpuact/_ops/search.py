"""Binary search, as a gather for each step."""

from gpuact._core.dtypes import INT64, is_float
from gpuact._core.view import Shape
from gpuact._ops.movement import take_along
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.pointwise import Operand, add, apply, common_type, multiply, where


def count_before(rows: Value, wanted: Operand, inclusive: bool) -> Value:
    """How many elements of a sorted row go before each of `wanted`, or tie with it if `inclusive`.

    The rows lie along the last axis, and the other axes broadcast to those of `wanted`.
    """
    shape: Shape = wanted.shape if isinstance(wanted, Value) else ()
    rows = reshape(rows, (1,) * (len(shape) + 1 - rows.ndim) + rows.shape)

    def goes_before(index: Value) -> Value:
        element = take_along(rows, reshape(index, (*shape, 1)), len(shape)).select(len(shape), 0)
        return _sorts_before(element, wanted, inclusive)

    # The answer is from `found` to `found + left`. That width is the same for every search.
    found, left = full(shape, 0, INT64), rows.shape[-1]
    while left:
        step = (left + 1) // 2
        found = where(goes_before(add(found, step - 1)), add(found, step), found)
        left -= step
    return found


def _sorts_before(a: Value, b: Operand, or_ties: bool) -> Value:
    """NaN comes after every number, and ties with any other NaN."""
    ordered = apply("less_equal" if or_ties else "less", a, b)
    if not is_float(common_type(a, b)):
        return ordered
    b_is_nan = apply("not_equal", b, b)
    by_nan = b_is_nan if or_ties else multiply(b_is_nan, apply("equal", a, a))
    return apply("maximum", ordered, by_nan)
