"""Functions that rearrange or pick elements. Those that can give a view of `x` do."""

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
    """A view where strides allow one, else a copy. `copy` demands or forbids a copy.

    >>> ga.reshape([1, 2, 3, 4], (2, -1)).shape
    (2, 2)
    """
    x = as_tensor(x)
    sizes = resolve_new_shape(shape, x.shape)
    if copy is False and x._view.reshape(sizes) is None:
        raise ShapeError(f"reshape: strides {x.strides} take a copy to become {sizes}. Allow one.")
    return (call(node.copy, (x,)) if copy else x).reshape(sizes)


@public
def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in that order.

    >>> ga.permute_dims(ga.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    return as_tensor(x).permute(axes)


@public
def moveaxis(
    x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int], /
) -> Tensor:
    """A view with some axes moved. The others keep their order.

    >>> ga.moveaxis(ga.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = as_tensor(x)
    moved, targets = (
        resolve_axes("moveaxis", as_ints("moveaxis", "axis", axes), x.shape)
        for axes in (source, destination)
    )
    if len(moved) != len(targets):
        raise ShapeError(f"moveaxis: give one destination for each of {moved}, not {targets}.")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for target, axis in sorted(zip(targets, moved)):
        order.insert(target, axis)
    return x.permute(order)


@public
def expand_dims(x: TensorLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """A view with a new axis of size 1 at `axis`.

    >>> ga.expand_dims([1, 2], axis=-1).shape
    (2, 1)
    """
    x, axes = as_tensor(x), as_ints("expand_dims", "axis", axis)
    wider = x.shape + (1,) * len(axes)
    new = resolve_axes("expand_dims", axes, wider)
    return x[tuple(None if each in new else slice(None) for each in range(len(wider)))]


@public
def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """A view without those axes, which must have size 1; or without all such axes.

    >>> ga.squeeze([[1, 2]], axis=0).shape
    (2,)
    """
    x = as_tensor(x)
    units = tuple(each for each, size in enumerate(x.shape) if size == 1)
    axes = units if axis is None else resolve_axes("squeeze", axis, x.shape)
    if not set(axes) <= set(units):
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} is not of size 1. Index it.")
    return x[tuple(0 if each in axes else slice(None) for each in range(x.ndim))]


@public
def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """A view in reverse order along `axis`, or along every axis.

    >>> ga.flip([1, 2, 3]).tolist()
    [3, 2, 1]
    """
    x = as_tensor(x)
    axes = resolve_axes("flip", axis, x.shape)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


@public
def broadcast_to(x: TensorLike, /, shape: int | Sequence[int]) -> Tensor:
    """A view that repeats axes of size 1.

    >>> ga.broadcast_to([1, 2], (3, 2)).strides
    (0, 1)
    """
    return as_tensor(x).expand(as_shape("broadcast_to", shape))


@public
def broadcast_arrays(*arrays: TensorLike) -> list[Tensor]:
    """Views of the arrays, all of the shape that they broadcast to.

    >>> [x.shape for x in ga.broadcast_arrays([1, 2], [[3], [4]])]
    [(2, 2), (2, 2)]
    """
    tensors = as_tensors("broadcast_arrays", arrays)
    shape = broadcast_shapes("broadcast_arrays", (), *(x.shape for x in tensors))
    return [x.expand(shape) for x in tensors]


@public
def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0) -> Tensor:
    """The arrays, joined along `axis`. With None, they are flattened first.

    >>> ga.concat([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    tensors = _to_join("concat", arrays)
    if axis is None:
        tensors, axis = [x.reshape(x.size) for x in tensors], 0
    return call(rearrange.join, tensors, (resolve_axis("concat", axis, tensors[0].shape),))


@public
def stack(arrays: Sequence[TensorLike], /, axis: int = 0) -> Tensor:
    """Arrays of one shape, joined along a new axis.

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
    """A view for each index along `axis`.

    >>> [row.tolist() for row in ga.unstack([[1, 2], [3, 4]])]
    [[1, 2], [3, 4]]
    """
    x = as_tensor(x)
    return tuple(moveaxis(x, resolve_axis("unstack", axis, x.shape), 0))


@public
def roll(x: TensorLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """The elements moved `shift` places along `axis`, or in row-major order. They wrap around.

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
    """Copies of `x` side by side, so many along each of the last axes.

    >>> ga.tile([1, 2], 2).tolist()
    [1, 2, 1, 2]
    """
    x, times = as_tensor(x), as_shape("tile", repetitions)
    ndim = max(x.ndim, len(times))
    pairs = list(zip(*((1,) * (ndim - len(sizes)) + sizes for sizes in (times, x.shape))))
    once = x.reshape([size for _, own in pairs for size in (1, own)])
    often = once.expand([size for pair in pairs for size in pair])
    return call(node.copy, (often,)).reshape([count * own for count, own in pairs])


@public
def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Each element along `axis`, or of the flattened `x`, so many times in a row.

    `repeats` may have a count for each. If it is a tensor, the result's size depends on the data.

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
    """The elements at `indices` along `axis`, or of the flattened `x`.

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
    """For each of `indices`, the element at that index along `axis`. The other axes broadcast.

    >>> ga.take_along_axis([[1, 2], [3, 4]], [[1], [0]]).tolist()
    [[2], [3]]
    """
    x = as_tensor(x)
    along = resolve_axis("take_along_axis", axis, x.shape)
    picks = _checked(indices, x, along)
    line = (*x.shape[:along], 1, *x.shape[along + 1 :])
    if picks.ndim != x.ndim:
        raise ShapeError(
            f"take_along_axis: indices {picks.shape} need an axis for each of {x.shape}."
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
        raise IndexingError(f"Axis {axis} of shape {x.shape} is empty, so no index fits it.")
    check_on_device((indices._storage, indices._view), length)
    return indices


def _count(count: int) -> int:
    if count < 0:
        raise ParameterError(f"repeat: a count is {count}. Each must be 0 or more.")
    node.check_size("repeat", (count,))
    return count


def _repeated_indices(repeats: TensorLike, x: Tensor, axis: int) -> Tensor:
    """For each element of the result along `axis`, the index that it comes from."""
    length = x.shape[axis]
    counts = repeats if isinstance(repeats, Tensor) else as_array(repeats)
    if counts.size and counts.dtype.kind not in "iu":
        raise DTypeError(f"repeat: the counts are {counts.dtype}. They must be integers.")
    if counts.shape not in ((), (1,), (length,)):
        raise ShapeError(f"repeat: give one count, or {length}, not shape {counts.shape}.")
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
