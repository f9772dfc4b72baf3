"""The graph of ops that every front end builds, and that the planner turns into kernels.

A `Node` is the row-major array that one op computes. A `Value` is an edge: a node, seen through a
view (a shape, strides and an offset). Transposes, slices and broadcasts only change the view, so
they need no node and cost nothing.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpuact._core.dtypes import INT64, Array, DType
from gpuact._core.errors import GradientError, LimitError, ShapeError, UnsupportedError
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._core.numbers import Variable, number_bits
from gpuact._core.sources import Sources
from gpuact._core.view import Shape, View


class Kind(Enum):
    """How an op can share a kernel with others. Fusion looks at this, never at the op's name."""

    BUFFER = auto()  # is in memory before any kernel runs
    GENERATED = auto()  # is computed from the index alone, wherever it is read
    POINTWISE = auto()
    REDUCTION = auto()  # pointwise ops can fuse both before and after it
    CONTRACTION = auto()  # such as a matrix product: pointwise ops can fuse after it
    ROUTINE = auto()  # such as a sort: has kernels of its own, and nothing fuses with it
    COMPOSITE = auto()  # has no kernel: `legalize` replaces it by its `decompose()`


class Op:
    """An operation with its parameters, such as a convolution with its strides.

    Subclasses are immutable. Two ops compare equal when they compute the same function, which lets
    `simplify` merge their nodes. An `Input` or an `Empty` equals only itself.
    """

    kind: ClassVar[Kind]
    # Whether this op stands for several simpler ones, as attention does. Autodiff then
    # differentiates its `decompose()`.
    is_fused: ClassVar[bool] = False

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    @property
    def passes(self) -> int:
        """How often a reduction's kernel loads each element. Each load reruns the fused ops."""
        return 1

    def needs_buffer(self, position: int) -> bool:
        """Whether input `position` must be in memory, rather than computed where it is read."""
        return self.kind in (Kind.CONTRACTION, Kind.ROUTINE)

    def needs_row_major(self, position: int) -> bool:
        """Whether `simplify` must keep a copy that makes input `position` row-major.

        The usual reason is that the op's kernel ignores the strides of that input.
        """
        return False

    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        """The gradient of input `position`, given the node's gradient `grad`. None means zero."""
        raise GradientError(
            f"{self.label} has no gradient. Keep it out of the function that is differentiated."
        )

    def decompose(self, node: Node) -> Value:
        """The node's value, computed from simpler ops. Composite and fused ops implement this."""
        raise NotImplementedError

    @property
    def has_twin(self) -> bool:
        """Whether the op has a *twin*: a NumPy version of itself, which `on_host` runs."""
        return type(self).on_host is not Op.on_host

    def on_host(self, node: Node, *inputs: Array) -> Any:
        """Computes the node with NumPy, for folding constants and shapes on the host."""
        raise UnsupportedError(f"{self.label} runs only on the device.")


class Node:
    """One op, applied to its inputs. Its result is a row-major array of `shape` and `dtype`."""

    __slots__ = ("dtype", "inputs", "op", "shape", "size", "sources")

    def __init__(self, op: Op, inputs: Sequence[Value], shape: Shape, dtype: DType) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)
        # The nodes of the user's model whose work this does. See `_graph/provenance.py`.
        self.sources: Sources = ()

    @property
    def value(self) -> Value:
        return Value(self, View.row_major(self.shape))


class Value(NamedTuple):
    """A tensor in the graph: the elements of `node` that `view` picks out."""

    node: Node
    view: View

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.view.shape)

    @property
    def size(self) -> int:
        return self.view.size

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def permute(self, order: Sequence[int]) -> Value:
        return Value(self.node, self.view.permute(order))

    def expand(self, shape: Shape) -> Value:
        return Value(self.node, self.view.expand(shape))

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> Value:
        return Value(self.node, self.view.narrow(axis, start, count, step))

    def select(self, axis: int, index: int) -> Value:
        return Value(self.node, self.view.select(axis, index))


@dataclass(frozen=True, eq=False)
class Input(Op):
    """A buffer that the caller supplies.

    If it is `padded`, it is made of whole, aligned vec4s, so kernels may load a vec4 at a time.
    """

    kind = Kind.BUFFER
    padded: bool = True


@dataclass(frozen=True, eq=False)
class Empty(Op):
    """A buffer with nothing in it yet."""

    kind = Kind.BUFFER

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return np.zeros(node.shape, node.dtype)


@dataclass(frozen=True)
class Scalar(Op):
    """One number, kept as its bytes so that NaN equals itself and −0 differs from 0."""

    kind = Kind.GENERATED
    bits: bytes | Variable

    @property
    def number(self) -> float | None:
        """The number, or None if it is a variable that each run supplies."""
        if isinstance(self.bits, Variable):
            return None
        found: float = struct.unpack("<f" if len(self.bits) == 4 else "<q", self.bits)[0]
        return found

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return self.number


@dataclass(frozen=True)
class Index(Op):
    """Each element is its own flat index."""

    kind = Kind.GENERATED

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return np.arange(node.size)


def check_size(label: str, shape: Shape) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise LimitError(
            f"{label}: shape {shape} has {math.prod(shape):,} elements, and the limit of "
            f"32-bit indexing is {MAX_ELEMENTS:,}. Work on it in pieces."
        )


def make(op: Op, inputs: Sequence[Value], shape: Shape, dtype: DType) -> Value:
    """Adds a node for `op`. A result with no elements becomes an `Empty`, and runs no kernel."""
    if 0 in shape:
        return Node(Empty(), (), shape, dtype).value
    for checked in (shape, *(value.shape for value in inputs if op.kind is Kind.REDUCTION)):
        check_size(op.label, checked)
    operands = [
        in_memory(value) if op.needs_buffer(position) else value
        for position, value in enumerate(inputs)
    ]
    return Node(op, operands, shape, dtype).value


def placeholder(shape: Shape, dtype: DType) -> Value:
    """A row-major input of a graph."""
    return Node(Input(), (), shape, dtype).value


def full(shape: Shape, number: float | Variable, dtype: DType, label: str = "full") -> Value:
    """A tensor filled with `number`, which needs no buffer. An integer must fit the dtype."""
    if isinstance(number, Variable):
        op = Scalar(replace(number, dtype=dtype, label=label))
    else:
        op = Scalar(number_bits(label, number, dtype))
    return Node(op, (), (), dtype).value.expand(shape)


def arange(count: int) -> Value:
    """0, 1, … count − 1 as int64. Kernels compute it from the index, so it needs no buffer."""
    return make(Index(), (), (count,), INT64)


@dataclass(frozen=True)
class Copy(Op):
    """The input in row-major order, rounded or wrapped to the node's dtype."""

    kind = Kind.POINTWISE

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        return grad

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return inputs[0]


@dataclass(frozen=True)
class Relayout(Copy):
    """A copy that `simplify` must keep, because its readers are faster on the new layout."""


def copy(x: Value) -> Value:
    return make(Copy(), (x,), x.shape, x.dtype)


def in_memory(x: Value) -> Value:
    """`x`, copied into a buffer first if it is generated (a scalar or an index) and has none."""
    if x.node.op.kind is not Kind.GENERATED:
        return x
    return Value(copy(x.node.value).node, x.view)


def as_node(x: Value) -> Node:
    """A node that holds the elements of `x` in row-major order, and no others."""
    is_whole = x.view.offset == 0 and x.size == x.node.size and x.view.is_contiguous
    return x.node if is_whole else copy(x).node


def contiguous(x: Value) -> Value:
    return x if x.view.is_contiguous else copy(x)


def reshape(x: Value, shape: Shape) -> Value:
    """`x` in a new shape. It is copied only if strides cannot express that shape."""
    view = x.view.reshape(shape)
    return Value(x.node, view) if view else Value(copy(x).node, View.row_major(shape))


def along(x: Value, axis: int, ndim: int) -> Value:
    """Appends axes of size 1 to `x`, for broadcasting against a tensor with `ndim` axes.

    The first axis of `x` then lines up with that tensor's `axis`.
    """
    return reshape(x, x.shape + (1,) * (ndim - axis - x.ndim))


def per_channel(vector: Value, x: Value) -> Value:
    """`vector`, shaped to broadcast along axis 1 of `x`."""
    if vector.shape != x.shape[1:2]:
        raise ShapeError(f"shape {vector.shape} is not one number for each channel of {x.shape}.")
    return along(vector, 1, x.ndim)
