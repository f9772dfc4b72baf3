"""Binary search, built from one gather per step."""

from gpuact._core.dtypes import INT64, is_float
from gpuact._core.view import Shape
from gpuact._ops.movement import take_along
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.pointwise import Operand, add, apply, common_type, multiply, where


def count_before(rows: Value, wanted: Operand, inclusive: bool) -> Value:
    """Counts the elements of a sorted row that are less than each `wanted`, as `np.searchsorted`.

    If `inclusive`, equal elements count too. The rows lie along the last axis of `rows`, and its
    other axes broadcast to the shape of `wanted`.
    """
    shape: Shape = wanted.shape if isinstance(wanted, Value) else ()
    rows = reshape(rows, (1,) * (len(shape) + 1 - rows.ndim) + rows.shape)

    def goes_before(index: Value) -> Value:
        element = take_along(rows, reshape(index, (*shape, 1)), len(shape)).select(len(shape), 0)
        return _sorts_before(element, wanted, inclusive)

    # The answer lies between `found` and `found + left`. All searches narrow at the same rate, so
    # `left` is a plain integer.
    found, left = full(shape, 0, INT64), rows.shape[-1]
    while left:
        step = (left + 1) // 2
        found = where(goes_before(add(found, step - 1)), add(found, step), found)
        left -= step
    return found


def _sorts_before(a: Value, b: Operand, or_ties: bool) -> Value:
    """Returns a < b, or a <= b if `or_ties`. NaN sorts after every number, and ties with NaN."""
    ordered = apply("less_equal" if or_ties else "less", a, b)
    if not is_float(common_type(a, b)):
        return ordered
    b_is_nan = apply("not_equal", b, b)
    by_nan = b_is_nan if or_ties else multiply(b_is_nan, apply("equal", a, a))
    return apply("maximum", ordered, by_nan)
