"""Ops whose result size depends on the data, such as `nonzero` and `unique`.

Each fills a buffer of the largest size that it could need, and also returns how many entries are
valid.
"""

from typing import NamedTuple

from gpuact._core.dtypes import BOOL, INT32, is_float
from gpuact._core.launch import ceil_div
from gpuact._ops.movement import concatenate, put_along, take, take_along
from gpuact._ops.node import Value, arange, full
from gpuact._ops.pointwise import add, apply, cast, multiply, subtract, where
from gpuact._ops.reduce import running_sum
from gpuact._ops.sort import top_k


def compact(keep: Value) -> tuple[Value, Value]:
    """Returns the indices of a vector's nonzero elements, in order, and their count.

    The entries after those indices are filled with the vector's length.
    """
    (length,), keep = keep.shape, cast(keep, BOOL)
    if length == 0:
        return full((0,), 0, INT32), full((), 0, INT32)
    counts = cast(running_sum(keep, 0), INT32)
    # A scatter skips a position that is out of range.
    places = where(keep, subtract(counts, 1), length)
    positions = put_along(full((length,), length, INT32), places, 0, arange(length))
    return positions, counts.select(0, length - 1)


class Distinct(NamedTuple):
    # For each distinct row: the index of its first occurrence, and its number of occurrences.
    firsts: Value
    counts: Value
    # For each input row: its index among the distinct rows.
    inverse: Value
    # The number of distinct rows.
    total: Value


def distinct_rows(matrix: Value, in_order_of_value: bool) -> Distinct:
    """Finds the distinct rows of a matrix, which must not be empty.

    They are sorted if `in_order_of_value`, or else in order of first occurrence. NaNs equal each
    other, and sort last.
    """
    length = matrix.shape[0]
    order, is_new = _sorted_runs(_row_keys(matrix))
    order, is_new = order.select(0, 0), is_new.select(0, 0)
    starts, count = compact(is_new)
    ends = concatenate([starts.narrow(0, 1, length - 1), full((1,), length, INT32)], 0)
    firsts, counts = take(order, starts, 0), subtract(ends, starts)
    inverse = run_of_each(is_new, order)
    if in_order_of_value:
        return Distinct(firsts, counts, inverse, count)
    is_first = _unsorted(is_new, order)
    appearances, _ = compact(is_first)
    renumbered = take(subtract(running_sum(is_first, 0), 1), take(firsts, inverse, 0), 0)
    return Distinct(appearances, take(counts, take(inverse, appearances, 0), 0), renumbered, count)


def _row_keys(matrix: Value) -> Value:
    """Returns one key per row, with shape (1, rows), such that the keys sort as the rows do.

    Each round replaces every column by its ranks, and merges neighbouring columns into one key.
    """
    length, keys = matrix.shape[0], matrix.permute((1, 0))
    while keys.shape[0] > 1:
        order, is_new = _sorted_runs(keys)
        ranks = run_of_each(is_new, order)
        pairs = ceil_div(keys.shape[0], 2)
        # If the number of columns is odd, the last column is paired with itself.
        seconds = apply("minimum", add(multiply(arange(pairs), 2), 1), keys.shape[0] - 1)
        keys = add(multiply(ranks.narrow(0, 0, pairs, 2), length), take(ranks, seconds, 0))
    return keys


def _sorted_runs(rows: Value) -> tuple[Value, Value]:
    """Returns the indices that sort each row, and whether each sorted element starts a new run.

    A run is a stretch of equal elements. NaNs count as equal to each other.
    """
    length = rows.shape[1]
    values, order = top_k(rows, length, largest=False)
    before = apply("maximum", subtract(arange(length), 1), 0)
    previous = take_along(values, before.expand(values.shape), 1)
    differs = apply("not_equal", values, previous)
    if is_float(rows.dtype):
        differs = apply("minimum", differs, apply("equal", previous, previous))
    return order, apply("maximum", differs, apply("equal", arange(length), 0))


def starts_of_runs(vector: Value, order: Value) -> Value:
    """Returns whether each element of `vector[order]` differs from the one before it.

    The first element always counts as different, and so does every NaN.
    """
    positions = arange(vector.size)
    before = take(order, subtract(positions, 1), 0)
    differs = apply("not_equal", take(vector, order, 0), take(vector, before, 0))
    return apply("maximum", differs, apply("equal", positions, 0))


def run_of_each(is_start: Value, order: Value) -> Value:
    """Returns the index of each element's run of equal values, in the order before the sort."""
    return _unsorted(subtract(running_sum(is_start, order.ndim - 1), 1), order)


def _unsorted(values: Value, order: Value) -> Value:
    """Undoes a sort: moves `values[i]` to position `order[i]` along the last axis."""
    return put_along(full(values.shape, 0, values.dtype), order, values.ndim - 1, values)
