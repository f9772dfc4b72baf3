"""What the host knows while one plan is built, and what each run of that plan must check."""

from collections.abc import Container, Hashable, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import FLOAT16, FLOAT32, Array
from gpuact._core.errors import IndexingError, UnsupportedError
from gpuact._graph.evaluate import evaluate
from gpuact._graph.order import nodes_behind
from gpuact._graph.widen import widen_intermediates
from gpuact._ops.constant import Constant, constant
from gpuact._ops.node import Copy, Node, Value
from gpuact._ops.pointwise import apply, cast
from gpuact._ops.reduce import accumulate

# Elements of a feed that decides a shape. Its bytes are a part of each plan's key.
MAX_DECIDING = 2**16


class Origin(IntEnum):
    """What a value depends on, ordered by how late it is known."""

    SHAPES = 0
    WEIGHTS = 1
    # Something that only the device can compute.
    KERNELS = 2
    FEEDS = 3


class IndexCheck(NamedTuple):
    """The indices of `place` must be from `least` to length − 1."""

    place: str
    length: int
    least: int

    def verify(self, indices: Array) -> None:
        for index in (indices.min(), indices.max()):
            if not self.least <= index < self.length:
                raise self.failure(f"index {index}")

    def failure(self, which: str = "an index") -> IndexingError:
        return IndexingError(
            f"{self.place}: {which} is out of range for an axis of {self.length}. "
            f"Indices must be from {self.least} to {self.length - 1}."
        )


class NeededOnHost(Exception):
    """A shape depends on the elements of a feed that is on the device."""

    def __init__(self, node: Node) -> None:
        self.node = node


class Knowledge:
    """With no `feeds` the model is loading, and its weights are still on the host.

    A feed that is on the device has None for its array. A `shared` one is also where an output
    goes, so an operator that updates a cache may leave the rest of it as it is.
    """

    def __init__(
        self, feeds: Mapping[Node, Array | None] | None = None, shared: Container[Node] = ()
    ) -> None:
        self.shared = shared
        self._feeds = feeds or {}
        self._foldable = Origin.WEIGHTS if feeds is None else Origin.SHAPES
        self._origins = dict.fromkeys(self._feeds, Origin.FEEDS)
        self._checked: set[tuple[Hashable, int, int]] = set()
        # Equal nodes, such as those that each layer makes from one input, share a number.
        self._numbers: dict[Node, int] = {}
        self._structures: dict[Hashable, int] = {}
        # The feeds whose values, and not only shapes, this plan depends on.
        self.deciding: set[Node] = set()
        # The plan holds only while each of these numbers, which feeds give, is within its ceiling.
        self.ceilings: dict[Value, int] = {}
        self.fed_indices: list[tuple[Value, IndexCheck]] = []
        # Each is one number that the device computes, and is not 0 if the check fails.
        self.flags: list[tuple[Value, IndexCheck]] = []

    def origin(self, value: Value) -> Origin:
        origins = self._origins
        for node in nodes_behind([value], known=origins):
            own = Origin(isinstance(node.op, Constant) and node.op.is_weight)
            origins[node] = max((origins[x.node] for x in node.inputs), default=own)
        return origins[value.node]

    def read(self, value: Value) -> Array:
        return evaluate(widen_intermediates([value])[0], self._feed)

    def read_at_least(self, number: Value, floor: int) -> int:
        """max(number, floor). While that is the floor, a new number needs no new plan."""
        deciding = self.deciding.copy()
        found = int(self.read(number))
        if found <= floor and self.deciding != deciding:
            self.deciding = deciding
            self.ceilings[number] = min(floor, self.ceilings.get(number, floor))
        return max(found, floor)

    def peek(self, value: Value) -> Array | None:
        """The elements, if they are the same in every run and the host can work them out."""
        if self.origin(value) < Origin.KERNELS:
            try:
                return self.read(value)
            except UnsupportedError:
                self._origins[value.node] = Origin.KERNELS
        return None

    def folded(self, value: Value, largest: int) -> Value:
        """As a constant, if it is known and has at most `largest` elements."""
        node = value.node
        if not node.inputs or node.size > largest or self.origin(value) > self._foldable:
            return value
        is_broadcast = value.size > node.size
        distinct = node.value if is_broadcast else value
        array = self.peek(distinct)
        if array is None or (array.dtype == FLOAT16 and self._leaves_range(distinct, array)):
            return value
        stored = constant(array)
        return Value(stored.node, value.view) if is_broadcast else stored

    def _leaves_range(self, value: Value, rounded: Array) -> bool:
        """Whether float16 made an infinity or a zero of a number that later steps may need."""
        lost = np.isinf(rounded) | (rounded == 0)
        return bool(lost.any() and (self.read(cast(value, FLOAT32))[lost] != rounded[lost]).any())

    def check_indices(self, indices: Value, check: IndexCheck) -> None:
        key = (self._number_of(indices.node), indices.view), check.length, check.least
        if indices.size == 0 or key in self._checked:
            return
        self._checked.add(key)
        if (known := self.peek(indices)) is not None:
            check.verify(known)
        elif (fed := self._feed_behind(indices)) is not None:
            self.fed_indices.append((fed, check))
        else:
            below = apply("less", indices, check.least)
            outside = apply("maximum", below, apply("less_equal", check.length, indices))
            # One index needs no reduction, which would take a dispatch of its own.
            if outside.size > 1:
                outside = accumulate("max", outside, range(outside.ndim))
            self.flags.append((outside, check))

    def _number_of(self, wanted: Node) -> int:
        numbers = self._numbers
        for node in nodes_behind([wanted.value], known=numbers):
            inputs = tuple((numbers[x.node], x.view) for x in node.inputs)
            structure = (node.op, inputs, node.shape, node.dtype)
            numbers[node] = self._structures.setdefault(structure, len(self._structures))
        return numbers[wanted]

    def _feed_behind(self, indices: Value) -> Value | None:
        """The part of a feed that has the same numbers, perhaps in a narrower type."""
        node = indices.node
        if isinstance(node.op, Copy) and indices.view.covers(node.size):
            source = node.inputs[0]
            if np.can_cast(source.dtype, node.dtype):
                indices = source
        return indices if self._feeds.get(indices.node) is not None else None

    def _feed(self, node: Node) -> Array:
        array = self._feeds[node]
        if array is None:
            raise NeededOnHost(node)
        if node.size > MAX_DECIDING:
            raise UnsupportedError(
                f"a shape, an axis or a branch depends on a feed of {node.size:,} elements, "
                f"and the limit for such a feed is {MAX_DECIDING:,}. Split the model there."
            )
        self.deciding.add(node)
        return array
