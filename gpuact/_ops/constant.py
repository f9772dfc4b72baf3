"""Arrays that are known when a graph is built, such as a model's weights, as leaves of it."""

import math
import mmap
from collections.abc import Callable, Hashable, Iterable
from functools import partial

import numpy as np

from gpuact._core.dtypes import Array, DType, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._core.view import Shape
from gpuact._ops.node import Input, Node, Value, full, make

# More floats than this are a weight. It decides no shape, so the host need not keep it.
_MAX_KEPT = 64
LARGE_BYTES = 2**17
# About how much of a deferred weight is on the host at once.
PART_BYTES = 2**20
# Elements in one array that the host computes.
MAX_ON_HOST = 2**26


class Constant(Input):
    """`elements()` gives the array, and `parts()` the same elements, flat, a stretch at a time.

    A large weight may be read from its file only when one of them is called, so that the host never
    holds all of it. The engine replaces both for a weight that it has uploaded.
    """

    def __init__(
        self,
        elements: Callable[[], Array],
        is_weight: bool,
        parts: Callable[[], Iterable[Array]] | None = None,
    ) -> None:
        super().__init__()
        self.is_weight = is_weight
        # The other forms that kernels read it in. All of a model's plans share them.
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
    """One number travels as a uniform, and takes no buffer."""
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
    """A weight that is made when it is needed. `elements` is a quicker way than by its parts."""
    op = Constant(elements or partial(_joined, shape, dtype, parts), True, parts)
    return make(op, (), shape, dtype)


def derived(weight: Value, function: Callable[[Array], Array], shape: Shape, dtype: DType) -> Value:
    """`function` of a constant's elements, as a constant that is made when it is uploaded."""
    source, key = weight.node.op, (weight.view, function)
    assert isinstance(source, Constant)

    def parts() -> list[Array]:
        return [function(weight.view.of(np.ascontiguousarray(source.elements()))).reshape(-1)]

    if key not in source.forms:
        source.forms[key] = deferred(shape, dtype, parts)
    return source.forms[key]


def rearranged(weight: Value) -> Value:
    """A view of a constant, as a constant that starts with its elements in row-major order."""
    (node, view), source = weight, weight.node.op
    assert isinstance(source, Constant)
    if view.is_contiguous and not view.offset:
        return weight
    if source.is_deferred or not view.covers(node.size):
        return derived(weight, np.ascontiguousarray, view.shape, node.dtype)
    if view not in source.forms:
        source.forms[view] = constant(view.of(np.ascontiguousarray(source.elements())))
        # The new form has every element, so the host need not keep the old one.
        kept, shape = source.forms[view].node.op, node.shape
        assert isinstance(kept, Constant)
        source.read_from(lambda: kept.elements().transpose(view.memory_order()).reshape(shape))
    return source.forms[view]


def keep_in_memory(node: Node) -> None:
    """Makes a deferred constant now, after which its file may change or go."""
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
    """A large one gets pages of its own, as the heap would keep them after it is uploaded."""
    size = math.prod(shape) * dtype.itemsize
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY) if size >= LARGE_BYTES else None
    return np.ndarray(shape, dtype, pages)


def is_constant(node: Node) -> bool:
    return isinstance(node.op, Constant)


def check_fits_host(count: int) -> None:
    if count > MAX_ON_HOST:
        raise UnsupportedError(
            f"it needs {count:,} numbers on the host, and the limit is {MAX_ON_HOST:,}."
        )
