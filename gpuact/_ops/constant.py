"""Constants: inputs whose values are known when a graph is built, such as a model's weights."""

import math
import mmap
from collections.abc import Callable, Hashable, Iterable
from functools import partial

import numpy as np

from gpuact._core.dtypes import Array, DType, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._core.view import Shape
from gpuact._ops.node import Input, Node, Value, full, make

# A float array with more elements than this counts as a weight. No shape is computed from a weight,
# so the host need not keep it after the upload.
_MAX_KEPT = 64
# An array of at least this size gets a memory mapping of its own (see `_empty`).
LARGE_BYTES = 2**17
# Roughly how many bytes of a deferred weight are in host memory at a time.
PART_BYTES = 2**20
# The most elements in any one array that is computed on the host.
MAX_ON_HOST = 2**26


class Constant(Input):
    """A graph input whose elements are known ahead of time.

    `elements()` returns the whole array. `parts()` yields the same elements as consecutive flat
    chunks.

    A large weight may be *deferred*: it is read from its file only when one of these functions is
    called, so an upload never needs all of it in host memory. After uploading a weight, the engine
    calls `read_from`, so that both functions read it back from the device.
    """

    def __init__(
        self,
        elements: Callable[[], Array],
        is_weight: bool,
        parts: Callable[[], Iterable[Array]] | None = None,
    ) -> None:
        super().__init__()
        self.is_weight = is_weight
        # Rearranged copies of this constant that kernels read. All of a model's plans share them.
        self.forms: dict[Hashable, Value] = {}
        self.read_from(elements, parts)

    def read_from(
        self, elements: Callable[[], Array], parts: Callable[[], Iterable[Array]] | None = None
    ) -> None:
        self.is_deferred = parts is not None
        self.elements, self.parts = elements, parts or (lambda: [elements().reshape(-1)])

    def on_host(self, node: Node, *inputs: Array) -> Array:
        return self.elements()


def constant(array: Array) -> Value:
    """Returns `array` as a graph value. A single number becomes a uniform, and needs no buffer."""
    if array.size == 1:
        return full(array.shape, array.item(), array.dtype)
    kept = _row_major(array)
    is_weight = is_float(array.dtype) and array.size > _MAX_KEPT
    return make(Constant(lambda: kept, is_weight), (), array.shape, array.dtype)


def deferred(
    shape: Shape,
    dtype: DType,
    parts: Callable[[], Iterable[Array]],
    elements: Callable[[], Array] | None = None,
) -> Value:
    """Returns a weight whose elements are produced only when they are needed.

    `elements`, if given, is a faster way to get the whole array than joining the `parts`.
    """
    op = Constant(elements or partial(_joined, shape, dtype, parts), True, parts)
    return make(op, (), shape, dtype)


def derived(weight: Value, function: Callable[[Array], Array], shape: Shape, dtype: DType) -> Value:
    """Returns `function` of a constant's elements, as a new constant computed at upload time."""
    source, key = weight.node.op, (weight.view, function)
    assert isinstance(source, Constant)

    def parts() -> list[Array]:
        return [function(weight.view.of(np.ascontiguousarray(source.elements()))).reshape(-1)]

    if key not in source.forms:
        source.forms[key] = deferred(shape, dtype, parts)
    return source.forms[key]


def rearranged(weight: Value) -> Value:
    """Makes `weight`, a view of a constant, row-major with offset 0. It is copied if needed."""
    (node, view), source = weight, weight.node.op
    assert isinstance(source, Constant)
    if view.is_contiguous and not view.offset:
        return weight
    if source.is_deferred or not view.covers(node.size):
        return derived(weight, np.ascontiguousarray, view.shape, node.dtype)
    if view not in source.forms:
        source.forms[view] = constant(view.of(np.ascontiguousarray(source.elements())))
        # The copy has every element, so free the original, and read it from the copy if needed.
        kept, shape = source.forms[view].node.op, node.shape
        assert isinstance(kept, Constant)
        source.read_from(lambda: kept.elements().transpose(view.memory_order()).reshape(shape))
    return source.forms[view]


def keep_in_memory(node: Node) -> None:
    """Loads a deferred constant into host memory, so that its file may be changed or deleted."""
    if isinstance(node.op, Constant) and node.op.is_deferred:
        array = _joined(node.shape, node.dtype, node.op.parts)
        node.op.read_from(lambda: array)


def _joined(shape: Shape, dtype: DType, parts: Callable[[], Iterable[Array]]) -> Array:
    array, filled = _empty(shape, dtype), 0
    for part in parts():
        array.reshape(-1)[filled : filled + part.size] = part
        filled += part.size
    return array


def _row_major(array: Array) -> Array:
    if array.nbytes < LARGE_BYTES:
        return np.ascontiguousarray(array)
    mapped = _empty(array.shape, array.dtype)
    mapped[...] = array
    return mapped


def _empty(shape: Shape, dtype: DType) -> Array:
    """Allocates an uninitialised array.

    A large array gets its own memory mapping, which goes back to the system when the array is
    freed. The heap would hold on to that memory after the upload.
    """
    size = math.prod(shape) * dtype.itemsize
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY) if size >= LARGE_BYTES else None
    return np.ndarray(shape, dtype, pages)


def is_constant(node: Node) -> bool:
    return isinstance(node.op, Constant)


def check_fits_host(count: int) -> None:
    if count > MAX_ON_HOST:
        raise UnsupportedError(
            f"this operation needs an array of {count:,} numbers on the host, and the limit is "
            f"{MAX_ON_HOST:,}. Use smaller sizes."
        )
