"""A tensor's `repr`."""

import numpy as np

from gpuact._api.dispatch import read
from gpuact._api.trace import active
from gpuact._core.errors import DeviceError, TraceError
from gpuact._core.view import View
from gpuact._runtime.storage import Storage

_PREFIX = "Tensor("


def describe(storage: Storage, view: View) -> str:
    return f"{_PREFIX}{elements(storage, view)}, shape={view.shape}, dtype={storage.dtype})"


def elements(storage: Storage, view: View) -> str:
    try:
        return _values(storage, view)
    except (TraceError, DeviceError):
        return "<traced>" if storage.block is None else "<unreadable>"


def _values(storage: Storage, view: View) -> str:
    """Formats the elements as NumPy does. For a large tensor, it reads back only the corners."""
    if active.trace is not None and not active.trace.concrete:
        return "<traced>"
    options = np.get_printoptions()
    threshold, shape = options["threshold"], view.shape
    if view.size > threshold:
        # Read one more element at each end than NumPy shows, so that it still prints "...".
        kept, threshold = options["edgeitems"] + 1, 0
        view, shape = _corners(view, kept), tuple(min(size, 2 * kept) for size in shape)
    array = read([(storage, view)])[0].reshape(shape)
    if array.ndim == 0:
        return str(array)
    return np.array2string(array, separator=", ", prefix=_PREFIX, threshold=threshold)


def _corners(view: View, kept: int) -> View:
    """Returns a view of the first and last `kept` elements along each axis.

    A long axis becomes two axes: one of size 2 that picks its start or its end, and one of size
    `kept`.
    """
    corners = View((), (), view.offset)
    for size, stride in zip(view.shape, view.strides):
        if size > 2 * kept:
            corners, size = corners.with_last_axis(2, (size - kept) * stride), kept
        corners = corners.with_last_axis(size, stride)
    return corners
