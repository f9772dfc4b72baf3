"""`x[key]` and `x[key] = value` with NumPy's semantics, including index tensors and masks.

`indexing.apply_basic_indices` has already applied the key's slices and integers to the view.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpuact._core.dtypes import INT64, UINT32
from gpuact._core.errors import IndexingError, ShapeError
from gpuact._core.view import Shape, View
from gpuact._ops.indexing import Picks, broadcast_shapes
from gpuact._ops.movement import Scatter, Take, from_the_front, is_in_range, scatter, store, take
from gpuact._ops.node import Empty, Node, Value, along, arange, full, make, reshape
from gpuact._ops.pointwise import Operand, add, apply, cast, multiply, where
from gpuact._ops.reduce import accumulate

# Up to this many indices, repeats are found by comparing every pair, with no scratch table.
_MAX_PAIRED = 256


class Fill(Scatter):
    """A scatter that writes the same value at every index, so its indices may repeat."""

    @property
    def label(self) -> str:
        return "scatter"

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        found, index = super().gradient(node, grad, position), node.inputs[2]
        if position == 0:
            return found
        for axis, stride in enumerate(self.view.strides):
            index = index.narrow(axis, 0, 1) if stride else index
        # An element that is written twice holds the value only once, so count its gradient once.
        places = _combined([index], [self.length], [1], 0, self.length)
        return where(is_last(places, self.length), found, 0)


def assign(target: Value, value: Operand) -> Node:
    """Returns the node that replaces `target.node` after `target[...] = value`."""
    require_writable(target.view)
    return store(target.node, target.view, _fitted(value, target.shape, target))


def assign_picked(target: Value, value: Operand, indices: Sequence[Value], picks: Picks) -> Node:
    """Like `assign`, for `target[indices] = value`. If an index repeats, its last value wins."""
    require_writable(target.view)
    op, index = _as_one_axis(target.view, indices, picks)
    fitted = _fitted(value, op.view.shape, target)
    # Repeats do no harm if every index is given the same value.
    strides = fitted.view.strides[picks.position : picks.position + index.ndim]
    if index.size > 1 and any(strides):
        flat, length = _row_major_index(target.shape, indices, picks)
        index = where(is_last(flat, length), cast(index, INT64), op.length)
    elif index.size > 1:
        op = Fill(op.view, op.length, op.stride)
    return scatter(target.node, op, fitted, _spread(index, op.view.shape, picks))


def assign_masked(target: Value, value: Operand, mask: Value, axis: int) -> Node:
    """Like `assign`, for `target[mask] = value`, where the mask's axes start at `axis`.

    `value` must be the same for every position that the mask selects.
    """
    each = _fitted(value, target.shape[axis + mask.ndim :], target)
    return assign(target, where(along(mask, axis, target.ndim), each, target))


def pick(x: Value, indices: Sequence[Value], picks: Picks) -> Value:
    """Returns `x[indices]`, for integer index tensors."""
    op, index = _as_one_axis(x.view, indices, picks)
    inputs = (Value(x.node, op.overwrites), _spread(index, op.view.shape, picks))
    return make(Take(), inputs, op.view.shape, x.dtype)


def report_out_of_range(report: Value, index: Value, length: int) -> Node:
    """If any index is out of range, writes one such index and `length` to `report`, two int64s."""
    indices, field = reshape(cast(index, INT64), (index.size, 1)), arange(2)
    numbers = where(apply("equal", field, 0), indices, length)
    # Valid indices are sent to position 2, which is past the end of `report`, so they write
    # nothing.
    positions = where(is_in_range(indices, length), 2, field)
    return scatter(report.node, Scatter(View(numbers.shape, (0, 0)), 2, 1), numbers, positions)


def require_writable(view: View) -> None:
    if view.is_broadcast:
        raise ShapeError(
            f"Cannot write to a broadcast view (strides {view.strides}), in which several indices "
            "share an element. Write to a .clone() of it."
        )


def _fitted(value: Operand, shape: Shape, target: Value) -> Value:
    """Casts `value` to the dtype of `target`, and broadcasts it to `shape`."""
    if not isinstance(value, Value):
        return full(shape, value, target.dtype, "t[index] = value")
    given = value.shape
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value.select(0, 0)
    sizes = zip(value.shape[::-1], shape[::-1])
    if value.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ShapeError(
            f"t[index] = value: the value's shape {given} does not broadcast to {shape}. "
            "Counting from the right, each of its sizes must be equal or 1."
        )
    return cast(value, target.dtype).expand(shape)


def _spread(index: Value, shape: Shape, picks: Picks) -> Value:
    return along(index, picks.position, len(shape)).expand(shape)


def _combined(
    indices: Sequence[Value], sizes: Sequence[int], steps: Sequence[int], first: int, end: int
) -> Value:
    """Returns first + Σ index · step, or `end` where any index is out of range."""
    total = full((), first, INT64)
    for index, size, step in zip(indices, sizes, steps):
        total = add(total, multiply(from_the_front(index, size), step))
    for index, size in zip(indices, sizes):
        total = where(is_in_range(index, size), total, end)
    return total


def _as_one_axis(view: View, indices: Sequence[Value], picks: Picks) -> tuple[Scatter, Value]:
    """Reduces indexing by several tensors to indexing along one axis.

    Returns a `Scatter` that describes the axis, and the indices along it. With more than one
    tensor, the axis has a stride of 1, and each index is an offset into the storage.
    """
    try:
        picked = broadcast_shapes("index", *(index.shape for index in indices))
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    indexed = view.permute(picks.axes)
    if indexed.size == 0 and 0 not in picked:
        raise IndexingError(f"An indexed axis of shape {view.shape} is empty, so no index fits it.")
    rest, at = (
        view.permute([a for a in range(len(view.shape)) if a not in picks.axes]),
        picks.position,
    )
    shape = (*rest.shape[:at], *picked, *rest.shape[at:])
    starts = View(shape, (*rest.strides[:at], *[0] * len(picked), *rest.strides[at:]), view.offset)
    if len(indices) == 1:
        return Scatter(starts, indexed.shape[0], indexed.strides[0]), indices[0]
    low, high = indexed.reach()
    index = _combined(indices, indexed.shape, indexed.strides, view.offset - low, high - low + 1)
    return Scatter(starts._replace(offset=low), high - low + 1, 1), index


def _row_major_index(shape: Shape, indices: Sequence[Value], picks: Picks) -> tuple[Value, int]:
    """Returns the row-major flat index over the indexed axes, and the total size of those axes."""
    grid = View.row_major([shape[axis] for axis in picks.axes])
    return _combined(indices, grid.shape, grid.strides, 0, grid.size), grid.size


def is_last(index: Value, length: int) -> Value:
    """Returns, for each element of `index`, whether no later element is equal to it.

    The answer is valid for the elements that are in [0, length).
    """
    flat, order = reshape(index, (index.size,)), arange(index.size)
    if index.size <= _MAX_PAIRED or index.size**2 <= length:
        equal = apply("equal", along(flat, 0, 2), flat)
        last = accumulate("max", where(equal, order, 0), (1,))
    else:
        # Record the last position of each index in a table. Only the entries in use are cleared and
        # set, so the time depends on the number of indices, and not on `length`.
        table, op = Node(Empty(), (), (length,), UINT32), Scatter(View(flat.shape, (0,)), length, 1)
        table = scatter(table, op, full(flat.shape, 0, UINT32), flat)
        last = take(scatter(table, replace(op, keeps_maximum=True), order, flat).value, flat, 0)
    return reshape(apply("equal", last, order), index.shape)
