"""Ops whose result has a size that depends on the data.

Each fills a buffer of the largest size that it could need, and gives the count that is in use.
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
    """The positions at which a vector is not zero, in order, and how many there are.

    The rest of the result holds the vector's length.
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
    # For each distinct row: where it first occurs, and how often.
    firsts: Value
    counts: Value
    # For each row: which of the distinct ones it is.
    inverse: Value
    total: Value


def distinct_rows(matrix: Value, in_order_of_value: bool) -> Distinct:
    """The matrix may not be empty. NaNs count as equal, and come last."""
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
    """(1, rows): numbers that compare as the rows do. Each round merges the columns in pairs."""
    length, keys = matrix.shape[0], matrix.permute((1, 0))
    while keys.shape[0] > 1:
        order, is_new = _sorted_runs(keys)
        ranks = run_of_each(is_new, order)
        pairs = ceil_div(keys.shape[0], 2)
        # An odd column out is paired with itself.
        seconds = apply("minimum", add(multiply(arange(pairs), 2), 1), keys.shape[0] - 1)
        keys = add(multiply(ranks.narrow(0, 0, pairs, 2), length), take(ranks, seconds, 0))
    return keys


def _sorted_runs(rows: Value) -> tuple[Value, Value]:
    """The order that sorts each row, and whether each sorted element differs from the last."""
    length = rows.shape[1]
    values, order = top_k(rows, length, largest=False)
    before = apply("maximum", subtract(arange(length), 1), 0)
    previous = take_along(values, before.expand(values.shape), 1)
    differs = apply("not_equal", values, previous)
    if is_float(rows.dtype):
        differs = apply("minimum", differs, apply("equal", previous, previous))
    return order, apply("maximum", differs, apply("equal", arange(length), 0))


def starts_of_runs(vector: Value, order: Value) -> Value:
    """Whether each element, taken in `order`, differs from the one before it, as any NaN does."""
    positions = arange(vector.size)
    before = take(order, subtract(positions, 1), 0)
    differs = apply("not_equal", take(vector, order, 0), take(vector, before, 0))
    return apply("maximum", differs, apply("equal", positions, 0))


def run_of_each(is_start: Value, order: Value) -> Value:
    """For each element as it was before the sort, the number of the run that it is in."""
    return _unsorted(subtract(running_sum(is_start, order.ndim - 1), 1), order)


def _unsorted(values: Value, order: Value) -> Value:
    """Puts each value back where its element was before the sort."""
    return put_along(full(values.shape, 0, values.dtype), order, values.ndim - 1, values)
