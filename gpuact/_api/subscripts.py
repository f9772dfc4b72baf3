"""Implements `t[key]` and `t[key] = value`, for every kind of key that NumPy accepts."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from gpuact._api import builders
from gpuact._api.dispatch import Operand, dispatch, write
from gpuact._api.index_tensors import as_index_array, check_on_device, host_indices
from gpuact._api.positions import positions
from gpuact._api.upload import as_element, from_host
from gpuact._core.dtypes import BOOL, Array
from gpuact._core.errors import IndexingError
from gpuact._core.view import Shape
from gpuact._engine.program import Handle
from gpuact._engine.resident import Resident
from gpuact._ops import subscript
from gpuact._ops.indexing import NEW_TENSOR_AXIS, TENSOR, Picks, apply_basic_indices

_ARRAYS = (Resident, list, tuple, np.ndarray, range, bool, np.bool_)


class _Index(NamedTuple):
    """A tensor or an array in a key, with the axes that it indexes. Only a mask indexes several."""

    values: Resident | Array
    axes: Shape


def get(x: Handle, key: Any) -> Handle:
    part, given, picks = _parse(x, key)
    if not given:
        return part
    return dispatch(x[0].device, builders.pick, (part, *_as_integers(part, given)), (picks,))


def put(x: Handle, key: Any, value: Any) -> None:
    storage, view = x
    subscript.require_writable(view)
    source: Operand
    if isinstance(value, numbers.Real):
        source = as_element("t[index] = value", value, storage.dtype)
    elif isinstance(value, Resident):
        source = _handle(value)
    else:
        source = from_host(value, storage.dtype, storage.device)
    part, given, picks = _parse(x, key)
    if not given:
        write(subscript.assign, part, (source,))
    elif len(given) == 1 and (mask := _uncounted_mask(part, given[0], source)):
        write(subscript.assign_masked, part, (source, mask), (picks.axes[0],))
    else:
        write(builders.assign_picked, part, (source, *_as_integers(part, given)), (picks,))


def _uncounted_mask(part: Handle, index: _Index, source: Operand) -> Handle | None:
    """Returns the mask if this write can be done with `where`, or else None.

    That requires a mask on the device, and a value that is the same for every selected position.
    Such a write does not have to wait for the count of true elements.
    """
    if not (isinstance(index.values, Resident) and _is_mask(index.values)):
        return None
    shape = source[1].shape if isinstance(source, tuple) else ()
    after = len(part[1].shape) - index.axes[-1] - 1
    varying = shape[: max(len(shape) - after, 0)]
    return _handle(index.values) if all(size == 1 for size in varying) else None


def _parse(x: Handle, key: Any) -> tuple[Handle, list[_Index], Picks]:
    """Applies the basic part of `key` (integers, slices, None and `...`) to `x`.

    Returns the resulting view, the tensors and arrays in the key, and the axes that they index.
    """
    basic: list[Any] = []
    arrays: list[tuple[Resident | Array, int]] = []
    for item in key if isinstance(key, tuple) else (key,):
        if not (isinstance(item, _ARRAYS) or hasattr(item, "__dlpack__")):
            basic.append(item)
            continue
        values, count = item if isinstance(item, Resident) else as_index_array(item), 1
        if _is_mask(values):
            count = len(_shape(values))
        # A 0-d mask indexes none of the tensor's axes. As in NumPy, it adds an axis of size 1.
        basic += [TENSOR] * count or [NEW_TENSOR_AXIS]
        arrays.append((values, max(count, 1)))
    view, picks = apply_basic_indices(x[1], tuple(basic))
    given, axes = [], picks.axes
    for values, count in arrays:
        given.append(_Index(values, axes[:count]))
        sizes, axes = tuple(view.shape[axis] for axis in axes[:count]), axes[count:]
        if _is_mask(values) and _shape(values) not in (sizes, ()):
            raise IndexingError(
                f"A mask of shape {_shape(values)} does not match the axes that it indexes in "
                f"shape {x[1].shape}. It must have shape {sizes}."
            )
    return (x[0], view), given, picks


def _as_integers(part: Handle, given: list[_Index]) -> list[Handle]:
    """Converts masks and index arrays to one integer tensor for each indexed axis."""
    (storage, view), indices = part, []
    for values, axes in given:
        if not isinstance(values, Resident):
            is_mask, length = _is_mask(values), view.shape[axes[0]]
            found = np.atleast_1d(values).nonzero() if is_mask else [host_indices(values, length)]
            indices += [from_host(each, None, storage.device) for each in found]
        elif _is_mask(values):
            indices += positions("t[mask]", _handle(values))
        else:
            check_on_device(_handle(values), view.shape[axes[0]])
            indices.append(_handle(values))
    return indices


def _handle(x: Resident) -> Handle:
    return x._storage, x._view


def _is_mask(values: Resident | Array) -> bool:
    return (values._storage.dtype if isinstance(values, Resident) else values.dtype) == BOOL


def _shape(values: Resident | Array) -> Shape:
    return values._view.shape if isinstance(values, Resident) else values.shape
