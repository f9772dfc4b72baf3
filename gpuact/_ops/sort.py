"""Top-k and sorting, with two stable merge sorts.

`MergeRuns` merges several sorted runs of indices at once, and keeps only the first k of each
result, so it needs few dispatches. `MergeKeys` merges two runs of keys at a time, which is far less
work when k is large.
"""

import math
from dataclasses import dataclass

from gpuact._core.dtypes import INT32, INT64, UINT32, UINT64, is_float
from gpuact._core.errors import ParameterError
from gpuact._core.launch import ceil_div
from gpuact._core.view import inverse_order
from gpuact._ops.movement import concatenate, take_along
from gpuact._ops.node import Kind, Node, Op, Value, along, arange, full, make, reshape
from gpuact._ops.pointwise import Call, add, apply, cast, multiply, pointwise, subtract, where
from gpuact._ops.reduce import accumulate

# How many runs a `MergeRuns` pass merges. More runs mean fewer passes, but more binary searches for
# each element.
FAN_IN = 8
# With more elements than this, it is worth extra dispatches to rule most of them out before the
# sort (see `_contenders`).
_FEW_ELEMENTS = 2**16
_MIN_CHUNK = 4
# `MergeKeys` is faster when there are more than _FEW_KEYS elements in total and k exceeds _SMALL_K.
_FEW_KEYS = 2**12
_SMALL_K = 64


@dataclass(frozen=True)
class MergeRuns(Op):
    """One pass of a top-k merge sort over the rows of a matrix, which is the first input.

    Each row is divided into runs of `run` elements. The second input, (rows, runs, min(run, k)),
    holds the indices of each run's top k elements in sorted order. It is omitted when `run` is 1.

    The result has the same form, for runs that are FAN_IN times as long. If a row's last run is
    short, its spare entries are left unset.
    """

    kind = Kind.ROUTINE
    run: int
    k: int
    largest: bool

    @property
    def label(self) -> str:
        return "top_k"

    def order(self, node: Node) -> Value | None:
        return node.inputs[1] if self.run > 1 else None


@dataclass(frozen=True)
class MergeKeys(Op):
    """One pass of a merge sort over the rows of an int64 matrix.

    The keys in a row must be distinct, and already sorted in runs of `run`. The result has the same
    keys, sorted in runs that are twice as long.
    """

    kind = Kind.ROUTINE
    run: int

    @property
    def label(self) -> str:
        return "sort"


def _best_of(chunks: Value, largest: bool) -> Value:
    """Returns the element of each chunk that would sort first. `chunks` is (rows, chunks, size)."""
    if largest or not is_float(chunks.dtype):
        return cast(accumulate("max" if largest else "min", chunks, (2,)), chunks.dtype)
    is_number = apply("equal", chunks, chunks)
    least = accumulate("min", where(is_number, chunks, math.inf), (2,))
    return where(accumulate("max", is_number, (2,)), least, math.nan)


def _contenders(rows: Value, k: int, largest: bool, size: int) -> Value:
    """Returns a short, ascending list of indices for each row that is sure to include its top k.

    The row is divided into chunks of `size`, which are ranked by their best element. The list has
    the k best chunks, and the leftover elements at the end of the row. No element of another chunk
    can be in the top k, because the best elements of those k chunks all sort before it.
    """
    count, length = rows.shape
    chunks, tail = divmod(length, size)
    whole = reshape(rows.narrow(1, 0, length - tail), (count, chunks, size))
    chosen = _merged(_best_of(whole, largest), k, largest)
    ascending = take_along(chosen, _merged(chosen, k, largest=False), 1)
    members = add(along(multiply(ascending, size), 0, 3), arange(size))
    rest = add(arange(tail), length - tail).expand((count, tail))
    return concatenate([cast(x, INT32) for x in (reshape(members, (count, k * size)), rest)], 1)


def sorting_order(rows: Value, k: int, largest: bool) -> Value:
    """Returns the int32 indices of the k largest or smallest elements of each row, in order."""
    # This chunk size balances the two sorts: that of the chunks, and that of the contenders.
    size = math.isqrt(rows.shape[1] // max(k, 1))
    if rows.size <= _FEW_ELEMENTS or size < _MIN_CHUNK or k == 0:
        return _merged(rows, k, largest)
    indices = _contenders(rows, k, largest, size)
    return take_along(indices, _merged(take_along(rows, indices, 1), k, largest), 1)


def _merged(rows: Value, k: int, largest: bool) -> Value:
    """Like `sorting_order`, but merge-sorts whole rows, with no search for contenders first."""
    count, length = rows.shape
    if rows.size > _FEW_KEYS and k > _SMALL_K:
        return _order_by_keys(rows, largest).narrow(1, 0, k)
    order, run = full((count, 1, k), 0, INT32), 1
    while run < length:
        shape = (count, ceil_div(length, run * FAN_IN), min(run * FAN_IN, k))
        inputs = (rows, order) if run > 1 else (rows,)
        order, run = make(MergeRuns(run, k, largest), inputs, shape, INT32), run * FAN_IN
    return reshape(order, (count, k))


def _ranks(rows: Value) -> list[Value]:
    """Maps the elements to integers in int32's range that sort the same way.

    A 64-bit type gives two arrays, the less significant one first. Other types give one.
    """
    if is_float(rows.dtype):
        return [pointwise(Call("sorting_rank", "sorting_rank"), (rows,), INT64)]
    wide = cast(rows, INT64)
    if rows.dtype not in (INT64, UINT64):
        return [subtract(wide, 2**31) if rows.dtype == UINT32 else wide]
    if rows.dtype == UINT64:
        wide = apply("bitwise_xor", wide, -(2**63))
    return [subtract(apply("bitwise_and", wide, 2**32 - 1), 2**31), apply("shift_right", wide, 32)]


def _order_by_keys(rows: Value, largest: bool) -> Value:
    """Returns the indices that sort each row, using `MergeKeys`.

    Each key has an element's rank in its high word and the element's index in its low word, which
    makes the sort stable. A 64-bit element does not fit in one rank, so such rows are sorted twice:
    by the low word, and then by the high word.
    """
    length = rows.shape[1]

    def order_of(ranks: Value) -> Value:
        directed = apply("bitwise_not", ranks) if largest else ranks
        keys = add(apply("shift_left", directed, 32), arange(length))
        for doublings in range((length - 1).bit_length()):
            keys = make(MergeKeys(2**doublings), (keys,), rows.shape, INT64)
        return cast(keys, INT32)

    lowest, *others = _ranks(rows)
    order = order_of(lowest)
    for ranks in others:
        order = take_along(order, order_of(take_along(ranks, order, 1)), 1)
    return order


def top_k(x: Value, k: int, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """Returns the k largest or smallest elements along `axis`, in order, and their int64 indices.

    Equal elements keep their original order. NaN counts as larger than any number.
    """
    axis %= x.ndim
    length = x.shape[axis]
    if not 0 <= k <= length:
        raise ParameterError(f"top_k: k is {k}, and must be from 0 to the axis' size, {length}.")
    axes = [*(other for other in range(x.ndim) if other != axis), axis]
    lead = x.permute(axes).shape[:-1]
    rows = reshape(x.permute(axes), (math.prod(lead), length))
    indices = reshape(sorting_order(rows, k, largest), (*lead, k)).permute(inverse_order(axes))
    return take_along(x, indices, axis), cast(indices, INT64)
