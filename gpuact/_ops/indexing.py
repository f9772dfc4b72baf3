"""Validates users' axes, shapes and subscripts, and converts them to integers and views."""

import math
import numbers
from typing import Any, NamedTuple

from gpuact._core.errors import IndexingError, ParameterError, ShapeError, out_of_range
from gpuact._core.view import Shape, View


def as_int(label: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not (isinstance(value, numbers.Integral) or _is_0d_int(value)):
        raise ParameterError(f"{label}: {name} must be an integer, not {value!r}.")
    return int(value)


def _is_0d_int(array: Any) -> bool:
    kind = getattr(getattr(array, "dtype", None), "kind", None)
    return kind in ("i", "u") and getattr(array, "shape", None) == ()


def as_ints(label: str, name: str, values: Any) -> Shape:
    """Converts an integer, or a sequence of integers, to a tuple."""
    many = isinstance(values, tuple | list | range) or getattr(values, "ndim", 0) > 0
    return tuple(as_int(label, name, value) for value in (values if many else (values,)))


def as_shape(label: str, shape: Any) -> Shape:
    sizes = as_ints(label, "shape", shape)
    if any(size < 0 for size in sizes):
        raise ShapeError(
            f"{label}: shape {sizes} has a negative size. Every size must be 0 or more."
        )
    return sizes


def as_pair(label: str, name: str, values: Any, least: int) -> tuple[int, int]:
    """Converts one or two integers to (height, width). A single integer is used for both."""
    sizes = as_ints(label, name, values)
    if len(sizes) not in (1, 2) or not least <= min(sizes) <= max(sizes) < 2**30:
        raise ParameterError(
            f"{label}: {name} must be one or two integers from {least} to 2**30 - 1, "
            f"not {values!r}."
        )
    return sizes[0], sizes[-1]


def resolve_axis(label: str, axis: Any, shape: Shape) -> int:
    index, ndim = as_int(label, "axis", axis), len(shape)
    if not -ndim <= index < ndim:
        advice = f"Use one from {-ndim} to {ndim - 1}." if ndim else "It has no axes."
        raise IndexingError(f"{label}: axis {axis} is out of range for shape {shape}. {advice}")
    return index % ndim


def resolve_axes(label: str, axes: Any, shape: Shape) -> Shape:
    """Returns `axes` as distinct non-negative integers. None means every axis."""
    if axes is None:
        return tuple(range(len(shape)))
    resolved = tuple(resolve_axis(label, axis, shape) for axis in as_ints(label, "axis", axes))
    if len(set(resolved)) < len(resolved):
        raise IndexingError(f"{label}: axes {axes} name one axis twice. Name each once.")
    return resolved


def resolve_permutation(axes: Any, shape: Shape) -> Shape:
    order = resolve_axes("permute", as_ints("permute", "axis", axes), shape)
    if len(order) != len(shape):
        raise ShapeError(
            f"permute: shape {shape} has {len(shape)} axes, but the order is {axes}. "
            "Name each axis once."
        )
    return order


def resolve_new_shape(wanted: Any, shape: Shape) -> Shape:
    """Validates the target shape of `reshape`, and returns it with any −1 filled in."""
    sizes, size = as_ints("reshape", "shape", wanted), math.prod(shape)
    known = math.prod(length for length in sizes if length != -1)
    if sizes.count(-1) == 1 and known > 0 and size % known == 0:
        sizes = tuple(size // known if length == -1 else length for length in sizes)
    if math.prod(sizes) != size or any(length < 0 for length in sizes):
        raise ShapeError(
            f"reshape: the {size} elements of shape {shape} do not fill shape {sizes}. "
            f"The sizes must multiply to {size}. One of them may be -1, to have it inferred."
        )
    return sizes


def resolve_expansion(wanted: Any, shape: Shape) -> Shape:
    """Validates the target shape of `expand`, and returns it with each −1 set to the old size."""
    sizes = as_ints("expand", "shape", wanted)
    new = len(sizes) - len(shape)
    kept = tuple(old if size == -1 else size for old, size in zip(shape, sizes[new:]))
    fits = new >= 0 and all(old in (1, size) for old, size in zip(shape, kept))
    if not fits or any(size < 0 for size in sizes[:new] + kept):
        raise ShapeError(
            f"expand: shape {shape} cannot become {sizes}. Only axes of size 1 grow, "
            "and new axes go in front."
        )
    return sizes[:new] + kept


def broadcast_shapes(label: str, *shapes: Shape) -> Shape:
    ndim = max(map(len, shapes))
    columns = [set(sizes) - {1} for sizes in zip(*((1,) * (ndim - len(s)) + s for s in shapes))]
    if any(len(sizes) > 1 for sizes in columns):
        raise ShapeError(
            f"{label}: shapes {' and '.join(map(str, shapes))} do not broadcast. "
            "Counting from the right, sizes must be equal or 1."
        )
    return tuple(sizes.pop() if sizes else 1 for sizes in columns)


class Picks(NamedTuple):
    """Where the integer tensors of a subscript apply (NumPy's advanced indexing)."""

    # The axes of the view that the tensors index.
    axes: Shape
    # The axis of the result at which the tensors' own axes are inserted.
    position: int


# Placeholders in a subscript. TENSOR marks an integer tensor. NEW_TENSOR_AXIS marks an integer
# tensor that indexes a newly inserted axis of size 1.
TENSOR, NEW_TENSOR_AXIS = object(), object()


def apply_basic_indices(view: View, key: Any) -> tuple[View, Picks]:
    """Applies the integers, slices, `...` and None in `key` to `view`.

    An axis whose index is a tensor placeholder is left whole, and is listed in the returned
    `Picks`.
    """
    items, shape = key if isinstance(key, tuple) else (key,), view.shape
    spare = len(shape) - sum(
        item is not None and item is not Ellipsis and item is not NEW_TENSOR_AXIS for item in items
    )
    if spare < 0 or sum(item is Ellipsis for item in items) > 1:
        raise IndexingError(f"Too many indices for shape {shape}. Give at most {len(shape)}.")
    axis, picked, advanced = 0, [], []
    for number, item in enumerate(items):
        if item is Ellipsis:
            axis += spare
        elif item is None:
            view, axis = _insert_axis(view, axis), axis + 1
        elif isinstance(item, slice):
            kept = _slice_range(item, view.shape[axis])
            view, axis = view.narrow(axis, kept.start, len(kept), kept.step), axis + 1
        elif item is TENSOR or item is NEW_TENSOR_AXIS:
            view = view if item is TENSOR else _insert_axis(view, axis)
            picked.append(axis)
            advanced.append(number)
            axis += 1
        else:
            view = view.select(axis, _position(item, view.shape[axis]))
            advanced.append(number)
    # As in NumPy, the tensors' axes stay in place if all tensor and integer indices are adjacent.
    # Otherwise they move to the front.
    stays = picked and advanced[-1] - advanced[0] < len(advanced)
    return view, Picks(tuple(picked), picked[0] if stays else 0)


def _insert_axis(view: View, axis: int) -> View:
    shape, strides = list(view.shape), list(view.strides)
    strides.insert(axis, max(shape[axis], 1) * strides[axis] if axis < len(shape) else 1)
    shape.insert(axis, 1)
    return View(tuple(shape), tuple(strides), view.offset)


def _slice_range(item: slice, size: int) -> range:
    try:
        picked = range(size)[item]
    except (TypeError, ValueError) as error:
        raise IndexingError(f"Cannot slice with {item}: {error}.") from None
    return picked if len(picked) > 1 else range(picked.start, picked.start + len(picked))


def _position(item: Any, size: int) -> int:
    try:
        index = as_int("index", "index", item)
    except ParameterError:
        raise IndexingError(
            f"Cannot index with a {type(item).__name__}. Use integers, slices, ..., None, "
            "masks and integer tensors."
        ) from None
    if not -size <= index < size:
        raise out_of_range(index, size)
    return index % size
