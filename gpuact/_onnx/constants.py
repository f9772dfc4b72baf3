"""Arrays that a model brings, or that its shapes imply, as leaves of the graph."""

import mmap

import numpy as np

from gpuact._core.dtypes import is_float
from gpuact._core.view import View
from gpuact._onnx.tensors import Array
from gpuact._ops.node import Input, Node, Value, full, make
from gpuact._runtime.device import Device
from gpuact._runtime.storage import Storage, download, upload_constant

# Floats in greater numbers decide no shape, so the host need not keep them.
_MAX_KEPT = 64
_MIN_MAPPED_BYTES = 2**17


class Constant(Input):
    """Uploaded when a plan first needs it, and then shared by every plan."""

    def __init__(self, array: Array) -> None:
        super().__init__()
        self.is_weight = is_float(array.dtype) and array.size > _MAX_KEPT
        self._array: Array | None = array
        self._storage: Storage | None = None

    def elements(self) -> Array:
        if self._array is not None:
            return self._array
        assert self._storage is not None
        return download([(self._storage, View.row_major(self._storage.layout[1:2]))])[0]

    def on(self, device: Device) -> Storage:
        if self._storage is None:
            self._storage = upload_constant(self.elements(), device)
            if self.is_weight:
                self._array = None
        return self._storage


def constant(array: Array) -> Value:
    """One number travels as a uniform, and takes no buffer."""
    if array.size == 1:
        return full(array.shape, array.item(), array.dtype)
    return make(Constant(_row_major(array)), (), array.shape, array.dtype)


def _row_major(array: Array) -> Array:
    """A large one gets pages of its own, as the heap would keep them after it is uploaded."""
    if array.nbytes < _MIN_MAPPED_BYTES:
        return np.ascontiguousarray(array)
    pages = mmap.mmap(-1, array.nbytes, access=mmap.ACCESS_COPY)
    mapped: Array = np.ndarray(array.shape, array.dtype, pages)
    mapped[...] = array
    return mapped


def is_constant(node: Node) -> bool:
    return isinstance(node.op, Constant)
