"""Scatters whose indices may repeat. Either the last update wins, or all updates are combined.

To combine updates, we sort them by index, and reduce each segment of equal indices as a tree. This
needs no atomics, which WGSL lacks for floats and 64-bit integers, and it gives the same bits on
every run.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuact._core.dtypes import BOOL, INT32, INT64, Array, in_registers, is_float, register_dtype
from gpuact._core.view import View, inverse_order
from gpuact._ops.movement import (
    Scatter,
    Take,
    from_the_front,
    is_in_range,
    scatter,
    take_along,
    take_or_zero,
)
from gpuact._ops.node import (
    Kind,
    Node,
    Op,
    Scalar,
    Value,
    along,
    arange,
    as_node,
    full,
    make,
    reshape,
)
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, subtract, where
from gpuact._ops.reduce import accumulate
from gpuact._ops.sort import sorting_order
from gpuact._ops.subscript import is_last

# How many partial results one invocation combines in a pass.
SEGMENT_FAN_IN = 128
# Up to this many pairs of updates, comparing every pair is cheaper than a sort's dispatches.
_MAX_PAIRS = 2**14


@dataclass(frozen=True)
class ReduceSegments(Op):
    """One pass of a segmented reduction.

    The inputs are the values, (rows, count, width), and their keys, (rows, count), which are sorted
    within each row. Think of a row as cut into pieces wherever the key changes, and at every
    multiple of `span`. On entry, the first element of each piece holds the piece's total.

    The result has the same form for a span that is SEGMENT_FAN_IN times as long. Elements that do
    not start a piece are left unset.
    """

    kind = Kind.ROUTINE
    combine: str
    span: int

    @property
    def label(self) -> str:
        return f"segment_{self.combine}"


@dataclass(frozen=True)
class ScatterReduce(Op):
    """Combines updates into an array. The inputs are `x`, `indices` and `updates`.

    `scatter_along` describes the inputs. `combine` is add, multiply, maximum or minimum.
    """

    kind = Kind.COMPOSITE
    combine: str
    axis: int

    @property
    def label(self) -> str:
        return f"scatter_{self.combine}"

    def decompose(self, node: Node) -> Value:
        x, indices, updates = node.inputs
        axis, length, count = self.axis, x.shape[self.axis], updates.shape[self.axis]
        # Move the axes along which the indices are broadcast to the end, so they share one sort.
        shared = [a for a in range(x.ndim) if a != axis and indices.shape[a] == 1]
        order = [*(a for a in range(x.ndim) if a != axis and a not in shared), axis, *shared]
        rows = indices.size // count
        places = where(is_in_range(indices, length), from_the_front(indices, length), length)
        keys, totals = _totals_by_key(
            self.combine,
            reshape(cast(places, INT32).permute(order), (rows, count)),
            reshape(updates.permute(order), (rows, count, updates.size // indices.size)),
            length,
        )
        keys = reshape(keys, indices.permute(order).shape).permute(inverse_order(order))
        totals = reshape(totals, updates.permute(order).shape).permute(inverse_order(order))
        old = take_along(
            Value(x.node, _part(x.view, updates, axis)), keys.expand(totals.shape), axis
        )
        return _put(cast(x, node.dtype), keys, axis, apply(self.combine, old, totals))

    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        if self.combine != "add":
            return super().gradient(node, grad, position)
        if position == 0:
            return grad
        _, indices, updates = node.inputs
        reached = Value(grad.node, _part(grad.view, updates, self.axis))
        taken = take_along(reached, indices.expand(updates.shape), self.axis)
        return where(is_in_range(indices, grad.shape[self.axis]), taken, 0)

    def on_host(self, node: Node, *inputs: Array) -> Any:
        x, indices, updates = inputs
        result, length = in_registers(x).copy(), x.shape[self.axis]
        places: list[Any] = list(np.indices(updates.shape))
        places[self.axis] = picked = np.broadcast_to(indices.astype(INT64), updates.shape)
        inside = (-length <= picked) & (picked < length)
        combine_at = getattr(np, self.combine).at
        combine_at(result, tuple(p[inside] for p in places), in_registers(updates)[inside])
        return result


@dataclass(frozen=True)
class AddTaken(Op):
    """The gradient of a `Take`: adds each update to the element that the `Take` read for it.

    The inputs are the target array, the updates and the `Take`'s indices. `rows` is the view
    through which the `Take` read an array of the target's shape. Apart from filling or copying the
    target, the cost depends on the number of updates, and not on the length of the rows.
    """

    kind = Kind.COMPOSITE
    rows: View

    @property
    def label(self) -> str:
        return "scatter_add"

    def decompose(self, node: Node) -> Value:
        target, updates, indices = node.inputs
        starts, length, stride = self.rows.axes(0, -1), self.rows.shape[-1], self.rows.strides[-1]
        # Two updates can hit the same element only along the `meeting` axes, where all indices
        # select from the same row. Along the `shared` axes the row changes but the indices are
        # broadcast, so those axes go last and share one sort.
        axes = range(updates.ndim)
        meeting = [a for a in axes if not starts.strides[a]]
        shared = [a for a in axes if starts.strides[a] and not indices.view.strides[a]]
        order = [*(a for a in axes if a not in meeting + shared), *meeting, *shared]
        count, width = (math.prod(updates.shape[a] for a in some) for some in (meeting, shared))
        for axis in shared:
            indices = indices.narrow(axis, 0, 1)
        indices, updates = indices.permute(order), updates.permute(order)
        # If the indexed axis is broadcast (stride 0), every index refers to the same element.
        places = from_the_front(indices, length) if stride else full((), 0, INT64)
        keys = cast(where(is_in_range(indices, length), places, length), INT32)
        shape = (indices.size // count, count, width)
        keys, totals = _sums_by_key(reshape(keys, shape[:2]), reshape(updates, shape), length)
        keys = reshape(keys, indices.shape).expand(updates.shape)
        totals = reshape(totals, updates.shape)
        op = Scatter(starts.permute(order).shifted(self.rows.offset), length, stride)
        whole = as_node(target)
        if not (isinstance(target.node.op, Scalar) and target.node.op.number == 0):
            old = make(Take(), (Value(whole, op.overwrites), keys), keys.shape, node.dtype)
            totals = add(old, totals)
        return scatter(whole, op, totals, keys).value

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        if position == 0:
            return grad
        return take_or_zero(Value(as_node(grad), self.rows), node.inputs[2])


def add_taken(target: Value, rows: View, indices: Value, updates: Value) -> Value:
    """Builds an `AddTaken`. `rows` indexes the elements of `target` in row-major order."""
    return make(AddTaken(rows), (target, updates, indices), target.shape, target.dtype)


def _sums_by_key(keys: Value, values: Value, unused: int) -> tuple[Value, Value]:
    """Like `_totals_by_key` for sums. If there are few keys, it compares all pairs of them.

    That needs no sort, but a key may then appear several times, each time with its total.
    """
    rows, count, width = values.shape
    if count == 1:
        return keys, values
    if values.size * count > _MAX_PAIRS:
        return _totals_by_key("add", keys, values, unused)
    same = apply("equal", reshape(keys, (rows, count, 1)), reshape(keys, (rows, 1, count)))
    terms = where(along(same, 0, 4), reshape(values, (rows, 1, count, width)), 0)
    # Equal keys get the same sum, so it is safe for all of them to write it.
    return keys, accumulate("sum", terms, (2,))


def _totals_by_key(combine: str, keys: Value, values: Value, unused: int) -> tuple[Value, Value]:
    """Combines the values of equal keys in each row, and returns (keys, totals) in the same shapes.

    Each distinct key appears once, with its total. The remaining entries get the key `unused`.
    """
    count = keys.shape[1]
    order = sorting_order(keys, count, largest=False)
    keys = take_along(keys, order, 1)
    totals, span = take_along(values, along(order, 0, 3).expand(values.shape), 1), 1
    while span < count:
        op = ReduceSegments(combine, span)
        totals = make(op, (totals, keys), values.shape, register_dtype(values.dtype))
        span *= SEGMENT_FAN_IN
    before = take_along(keys, subtract(arange(count), 1).expand(keys.shape), 1)
    is_repeat = multiply(apply("equal", before, keys), apply("less", 0, arange(count)))
    return where(is_repeat, unused, keys), totals


def _part(view: View, updates: Value, axis: int) -> View:
    """Crops `view` to the sizes of `updates` on every axis except `axis`."""
    shape = (*updates.shape[:axis], view.shape[axis], *updates.shape[axis + 1 :])
    return view._replace(shape=shape)


def _put(x: Value, indices: Value, axis: int, updates: Value) -> Value:
    """Scatters `updates` into `x`. Within a row, the indices that are in range must be distinct."""
    whole = View.row_major(x.shape)
    starts = _part(whole, updates, axis).narrow(axis, 0, 1).expand(updates.shape)
    op = Scatter(starts, x.shape[axis], whole.strides[axis])
    return Value(scatter(as_node(x), op, updates, indices.expand(updates.shape)), whole)


def _only_the_last(indices: Value, axis: int, length: int) -> Value:
    """Keeps the last occurrence of each index in a row, and moves the earlier ones out of range."""
    lead = (*indices.shape[:axis], 1, *indices.shape[axis + 1 :])
    rows = math.prod(lead)
    flat = add(multiply(reshape(arange(rows), lead), length), from_the_front(indices, length))
    flat = where(is_in_range(indices, length), flat, rows * length)
    return where(is_last(flat, rows * length), cast(indices, INT64), length)


def _mean(x: Value, indices: Value, axis: int, updates: Value) -> Value:
    def total(first: Value, rest: Value) -> Value:
        return scatter_along(first, indices, axis, rest, "add")

    counts = total(full(x.shape, 1, INT64), full(updates.shape, 1, INT64))
    reached = Value(counts.node, _part(counts.view, updates, axis))
    shares = take_along(reached, indices.expand(updates.shape), axis)
    wide = register_dtype(x.dtype)
    first, rest = cast(x, wide), cast(updates, wide)
    # The sum may overflow where the mean does not. Dividing each term before adding avoids that:
    # floats use it as a fallback, and integers sum the quotients and the remainders separately.
    if is_float(x.dtype):
        mean = divide(total(first, rest), counts)
        is_finite = apply("less", apply("abs", mean), math.inf)
        mean = where(is_finite, mean, total(divide(first, counts), divide(rest, shares)))
    else:
        counts, shares = cast(counts, wide), cast(shares, wide)
        quotients = total(apply("divide", first, counts), apply("divide", rest, shares))
        left = total(apply("fmod", first, counts), apply("fmod", rest, shares))
        whole = subtract(left, apply("remainder", left, counts))
        mean = add(quotients, apply("divide", whole, counts))
    return cast(mean, x.dtype)


def scatter_along(
    x: Value,
    indices: Value,
    axis: int,
    updates: Value,
    combine: str | None = None,
    are_distinct: bool = False,
) -> Value:
    """Returns `x` with `updates` written where `take_along` would read them.

    `indices` broadcasts to the shape of `updates`, which may be smaller than `x` on the other axes.
    A negative index counts from the end, and an index out of range writes nothing.

    `combine` is add, multiply, maximum, minimum or mean. A mean includes the old element, and
    rounds integers down. If `combine` is None, the last update to each element wins. Pass
    `are_distinct` to skip the search for repeated indices when there can be none.
    """
    if updates.size == 0 or x.size == 0:
        return x
    view = indices.expand(updates.shape).view.without_repeats()
    indices = Value(indices.node, view)
    indices = indices.expand((*view.shape[:axis], updates.shape[axis], *view.shape[axis + 1 :]))
    if combine is None:
        if not are_distinct and updates.shape[axis] > 1:
            indices = _only_the_last(indices, axis, x.shape[axis])
        return _put(x, indices, axis, updates)
    if combine == "mean":
        return _mean(x, indices, axis, updates)
    if x.dtype == BOOL and combine == "add":
        combine = "maximum"
    return make(ScatterReduce(combine, axis), (x, indices, updates), x.shape, x.dtype)
