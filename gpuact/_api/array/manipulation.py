"""Functions that rearrange or select elements. They return a view of `x` where they can."""

import numbers
from collections.abc import Sequence

import numpy as np

from gpuact._api.array.arguments import as_tensor, as_tensors
from gpuact._api.index_tensors import check_on_device, host_indices
from gpuact._api.positions import read_size
from gpuact._api.signature import public
from gpuact._api.tensor import Axes, Tensor, TensorLike, call
from gpuact._api.upload import as_array
from gpuact._core.dtypes import INT64
from gpuact._core.errors import DTypeError, IndexingError, ParameterError, ShapeError
from gpuact._ops import movement, node, rearrange
from gpuact._ops.indexing import (
    as_ints,
    as_shape,
    broadcast_shapes,
    resolve_axes,
    resolve_axis,
    resolve_new_shape,
)

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "moveaxis",
    "permute_dims",
    "repeat",
    "reshape",
    "roll",
    "squeeze",
    "stack",
    "take",
    "take_along_axis",
    "tile",
    "unstack",
]


@public
def reshape(x: TensorLike, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """Returns `x` in a new shape: a view if the strides allow it, or else a copy.

    `copy=True` always copies. `copy=False` raises an error if a copy is needed.

    >>> ga.reshape([1, 2, 3, 4], (2, -1)).shape
    (2, 2)
    """
    x = as_tensor(x)
    sizes = resolve_new_shape(shape, x.shape)
    if copy is False and x._view.reshape(sizes) is None:
        raise ShapeError(
            f"reshape: copy is False, but a tensor with strides {x.strides} needs a copy to get "
            f"the shape {sizes}. Pass copy=None."
        )
    return (call(node.copy, (x,)) if copy else x).reshape(sizes)


@public
def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """Returns a view with the axes in the given order.

    >>> ga.permute_dims(ga.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    return as_tensor(x).permute(axes)


@public
def moveaxis(
    x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int], /
) -> Tensor:
    """Returns a view with the axes `source` moved to `destination`. The others keep their order.

    >>> ga.moveaxis(ga.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = as_tensor(x)
    moved, targets = (
        resolve_axes("moveaxis", as_ints("moveaxis", "axis", axes), x.shape)
        for axes in (source, destination)
    )
    if len(moved) != len(targets):
        raise ShapeError(
            f"moveaxis: source is {moved} and destination is {targets}. Give one destination for "
            "each source axis."
        )
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for target, axis in sorted(zip(targets, moved)):
        order.insert(target, axis)
    return x.permute(order)


@public
def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Returns a view with a new axis of size 1 at `axis`.

    >>> ga.expand_dims([1, 2], axis=-1).shape
    (2, 1)
    """
    x, axes = as_tensor(x), as_ints("expand_dims", "axis", axis)
    wider = x.shape + (1,) * len(axes)
    new = resolve_axes("expand_dims", axes, wider)
    return x[tuple(None if each in new else slice(None) for each in range(len(wider)))]


@public
def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Returns a view without the given axes, which must have size 1.

    By default, it removes every axis of size 1.

    >>> ga.squeeze([[1, 2]], axis=0).shape
    (2,)
    """
    x = as_tensor(x)
    units = tuple(each for each, size in enumerate(x.shape) if size == 1)
    axes = units if axis is None else resolve_axes("squeeze", axis, x.shape)
    if not set(axes) <= set(units):
        raise ShapeError(
            f"squeeze: axis {axis} of shape {x.shape} is not of size 1. To drop a longer axis, "
            "select one index along it."
        )
    return x[tuple(0 if each in axes else slice(None) for each in range(x.ndim))]


@public
def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Returns a view with the elements reversed along `axis`, or along every axis.

    >>> ga.flip([1, 2, 3]).tolist()
    [3, 2, 1]
    """
    x = as_tensor(x)
    axes = resolve_axes("flip", axis, x.shape)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


@public
def broadcast_to(x: TensorLike, /, shape: int | Sequence[int]) -> Tensor:
    """Returns a view of `x` broadcast to `shape`.

    >>> ga.broadcast_to([1, 2], (3, 2)).strides
    (0, 1)
    """
    return as_tensor(x).expand(as_shape("broadcast_to", shape))


@public
def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """Returns views of the arrays, all broadcast to their common shape.

    >>> [x.shape for x in ga.broadcast_arrays([1, 2], [[3], [4]])]
    [(2, 2), (2, 2)]
    """
    tensors = as_tensors("broadcast_arrays", arrays)
    shape = broadcast_shapes("broadcast_arrays", (), *(x.shape for x in tensors))
    return [x.expand(shape) for x in tensors]


@public
def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0) -> Tensor:
    """Joins the arrays along `axis`. With `axis=None`, they are flattened first.

    >>> ga.concat([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    tensors = _to_join("concat", arrays)
    if axis is None:
        tensors, axis = [x.reshape(x.size) for x in tensors], 0
    return call(rearrange.join, tensors, (resolve_axis("concat", axis, tensors[0].shape),))


@public
def stack(arrays: Sequence[TensorLike], /, axis: int = 0) -> Tensor:
    """Joins arrays of the same shape along a new axis.

    >>> ga.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    tensors = _to_join("stack", arrays)
    shapes = list(dict.fromkeys(x.shape for x in tensors))
    if len(shapes) > 1:
        raise ShapeError(f"stack: shapes {shapes[0]} and {shapes[1]} differ. All must be equal.")
    along = resolve_axis("stack", axis, (*tensors[0].shape, 1))
    return concat([x[(*[slice(None)] * along, None)] for x in tensors], along)


@public
def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Splits `x` along `axis`, and returns a tuple with a view for each index.

    >>> [row.tolist() for row in ga.unstack([[1, 2], [3, 4]])]
    [[1, 2], [3, 4]]
    """
    x = as_tensor(x)
    return tuple(moveaxis(x, resolve_axis("unstack", axis, x.shape), 0))


@public
def roll(x: TensorLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Shifts the elements by `shift` positions along `axis`, wrapping around at the ends.

    With no `axis`, it shifts the flattened tensor, and then restores the shape.

    >>> ga.roll([1, 2, 3], 1).tolist()
    [3, 1, 2]
    """
    x = as_tensor(x)
    if axis is None:
        return roll(x.reshape(x.size), shift, 0).reshape(x.shape)
    steps = as_ints("roll", "shift", shift)
    axes = [resolve_axis("roll", each, x.shape) for each in as_ints("roll", "axis", axis)]
    (count,) = broadcast_shapes("roll", (len(steps),), (len(axes),))
    shifts = [0] * x.ndim
    for number in range(count):
        shifts[axes[number % len(axes)]] += steps[number % len(steps)]
    return call(rearrange.roll, (x,), (tuple(n % (size or 1) for n, size in zip(shifts, x.shape)),))


@public
def tile(x: TensorLike, repetitions: int | Sequence[int], /) -> Tensor:
    """Repeats the whole of `x` along each axis, as many times as `repetitions` says.

    If `repetitions` has fewer entries than `x` has axes, they apply to the last axes.

    >>> ga.tile([1, 2], 2).tolist()
    [1, 2, 1, 2]
    """
    x, times = as_tensor(x), as_shape("tile", repetitions)
    ndim = max(x.ndim, len(times))
    pairs = list(zip(*((1,) * (ndim - len(sizes)) + sizes for sizes in (times, x.shape))))
    # Put a new axis before each axis of `x`, broadcast it to the count, and then merge the two.
    once = x.reshape([size for _, own in pairs for size in (1, own)])
    often = once.expand([size for pair in pairs for size in pair])
    return call(node.copy, (often,)).reshape([count * own for count, own in pairs])


@public
def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Repeats each element `repeats` times along `axis`. With no `axis`, `x` is flattened first.

    `repeats` is one count, or one for each element along the axis. If it is a tensor, the size of
    the result depends on its data, which `ga.compile` cannot trace.

    >>> ga.repeat([5, 6], [1, 2]).tolist()
    [5, 6, 6]
    """
    x = as_tensor(x)
    if axis is None:
        x, axis = x.reshape(x.size), 0
    along = resolve_axis("repeat", axis, x.shape)
    if isinstance(repeats, numbers.Integral):
        return call(rearrange.repeat_each, (x,), (along, _count(int(repeats))))
    return call(movement.take, (x, _repeated_indices(repeats, x, along)), (along,))


@public
def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """Returns the elements at `indices` along `axis`. With no `axis`, `x` is flattened first.

    >>> ga.take([5, 6, 7], [2, 0]).tolist()
    [7, 5]
    """
    x = as_tensor(x)
    if axis is None:
        x, axis = x.reshape(x.size), 0
    along = resolve_axis("take", axis, x.shape)
    return call(movement.take, (x, _checked(indices, x, along)), (along,))


@public
def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int = -1) -> Tensor:
    """Picks elements of `x` along `axis`, with separate indices for each row.

    `indices` has as many axes as `x`, like the result of `argsort`. The other axes are broadcast.

    >>> ga.take_along_axis([[1, 2], [3, 4]], [[1], [0]]).tolist()
    [[2], [3]]
    """
    x = as_tensor(x)
    along = resolve_axis("take_along_axis", axis, x.shape)
    picks = _checked(indices, x, along)
    line = (*x.shape[:along], 1, *x.shape[along + 1 :])
    if picks.ndim != x.ndim:
        raise ShapeError(
            f"take_along_axis: indices has shape {picks.shape}, and x has shape {x.shape}. They "
            "must have the same number of axes."
        )
    try:
        shape = broadcast_shapes("take_along_axis", line, picks.shape)
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    return call(movement.take_along, (x, picks.expand(shape)), (along,))


def _to_join(label: str, arrays: Sequence[TensorLike]) -> list[Tensor]:
    tensors = as_tensors(label, arrays)
    if not tensors:
        raise ShapeError(f"{label}: the list is empty. Give at least one tensor.")
    return tensors


def _checked(indices: TensorLike, x: Tensor, axis: int) -> Tensor:
    length = x.shape[axis]
    if not isinstance(indices, Tensor):
        return as_tensor(host_indices(indices, length), x.device)
    if indices.size and not length:
        raise IndexingError(
            f"Axis {axis} of shape {x.shape} is empty, so every index is out of range."
        )
    check_on_device((indices._storage, indices._view), length)
    return indices


def _count(count: int) -> int:
    if count < 0:
        raise ParameterError(f"repeat: a count is {count}. Each must be 0 or more.")
    node.check_size("repeat", (count,))
    return count


def _repeated_indices(repeats: TensorLike, x: Tensor, axis: int) -> Tensor:
    """Returns, for each position of the result along `axis`, the index in `x` to copy from."""
    length = x.shape[axis]
    counts = repeats if isinstance(repeats, Tensor) else as_array(repeats)
    if counts.size and counts.dtype.kind not in "iu":
        raise DTypeError(f"repeat: the counts are {counts.dtype}. They must be integers.")
    if counts.shape not in ((), (1,), (length,)):
        raise ShapeError(
            f"repeat: repeats has shape {counts.shape}. Give one count, or {length} counts, one "
            "for each element along the axis."
        )
    on_device = as_tensor(counts, x).astype(INT64).expand(length)
    if isinstance(counts, Tensor):
        advice = "Give the counts as a number, a list or an array."
        least, most, total = (
            read_size("repeat", (n._storage, n._view), advice)
            for n in call(rearrange.summary, (on_device,))
        )
    else:
        each = np.broadcast_to(counts, length).astype(INT64)
        least, most, total = (
            int(n) for n in (each.min(initial=0), each.max(initial=0), each.sum())
        )
    for count in (least, most, total):
        _count(count)
    return call(rearrange.repeated_indices, (on_device,), (total,))
