"""Arrays that are known when a graph is built, such as a model's weights, as leaves of it."""

import mmap
from collections.abc import Callable

import numpy as np

from gpuact._core.dtypes import Array, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._ops.node import Input, Node, Value, full, make

# More floats than this are a weight. It decides no shape, so the host need not keep it.
_MAX_KEPT = 64
_MIN_MAPPED_BYTES = 2**17
# Elements in one array that the host computes.
MAX_ON_HOST = 2**26


class Constant(Input):
    """`elements()` gives the array. The engine replaces it for a weight that it has uploaded."""

    def __init__(self, array: Array) -> None:
        super().__init__()
        self.is_weight = is_float(array.dtype) and array.size > _MAX_KEPT
        self.elements: Callable[[], Array] = lambda: array

    def on_host(self, node: Node, *inputs: Array) -> Array:
        return self.elements()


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


def check_fits_host(count: int) -> None:
    if count > MAX_ON_HOST:
        raise UnsupportedError(
            f"it needs {count:,} numbers on the host, and the limit is {MAX_ON_HOST:,}."
        )
