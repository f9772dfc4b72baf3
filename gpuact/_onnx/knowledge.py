"""Tracks which values the host knows while a plan is built, and what each run must check.

A plan is the list of kernels for one set of input shapes. Operators build it from symbolic tensors,
but some need real numbers: Reshape, for example, must know its target shape. They ask `Knowledge`.
"""

from collections.abc import Container, Hashable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT64, Array, is_half
from gpuact._core.errors import IndexingError, UnsupportedError
from gpuact._graph.evaluate import evaluate
from gpuact._graph.order import nodes_behind
from gpuact._graph.widen import widen_intermediates
from gpuact._onnx.pauses import Answers, Paused, Work
from gpuact._onnx.values import AnyValue
from gpuact._ops.constant import Constant, constant
from gpuact._ops.node import Copy, Node, Value, placeholder
from gpuact._ops.pointwise import apply, cast, subtract
from gpuact._ops.reduce import accumulate

# The host computes shapes only from feeds (the model's input values) of at most this many integers,
# or this many floats. The bytes of such a feed become part of the plan's cache key. Anything that
# depends on a larger feed is computed on the device.
_MAX_DECIDING_INTEGERS, _MAX_DECIDING_FLOATS = 2**16, 16


class Origin(IntEnum):
    """What a value depends on, ordered by how late it is known."""

    # Only input shapes, and constants other than weights.
    SHAPES = 0
    # Also weights, which are the model's large constants.
    WEIGHTS = 1
    # Only constants, but through an op that has no NumPy version, so the device must compute it.
    KERNELS = 2
    # Small feeds, through ops that the host can compute.
    FEEDS = 3
    # Feeds in any other way: they are large or on the device, or only the device can run an op.
    DEVICE = 4


class IndexCheck(NamedTuple):
    """A bounds check: indices must be from `least` to `length` − 1. `place` names the node."""

    place: str
    length: int
    least: int

    def verify(self, indices: Array) -> None:
        for index in (indices.min(), indices.max()):
            if not self.least <= index < self.length:
                raise self.failure(f"index {index}")

    def failure(self, which: str = "an index") -> IndexingError:
        return IndexingError(
            f"{self.place}: {which} is out of range for an axis of size {self.length}. Indices "
            f"must be from {self.least} to {self.length - 1}."
        )


def raise_if_flagged(checks: Sequence[IndexCheck], flags: Sequence[Array]) -> None:
    """Raises for the first bounds check whose flag, read back from the device, is not 0."""
    for check, failed in zip(checks, flags):
        if failed:
            raise check.failure()


class Knowledge:
    """Gives operators the values of tensors, and records what the plan then depends on.

    `feeds` maps each input's node to its array, or to None if the feed is on the device. If `feeds`
    itself is None, the model is still loading. Its weights are then still on the host, so they can
    be folded too.

    `shared` holds the inputs whose buffer is also bound to an output. An operator that updates such
    a KV cache can write the new tokens in place, and leave the rest alone.

    `answers` holds what the host has already told the first step, when the build resumes after a
    pause (see pauses.py). `is_iteration` is true while the body of a loop is built.
    """

    def __init__(
        self,
        feeds: Mapping[Node, Array | None] | None = None,
        shared: Container[Node] = (),
        answers: Answers | None = None,
        is_iteration: bool = False,
    ) -> None:
        self.shared, self._is_iteration = shared, is_iteration
        self._feeds = feeds or {}
        self._foldable = Origin.WEIGHTS if feeds is None else Origin.SHAPES
        self._origins = {node: _origin_of_feed(array) for node, array in self._feeds.items()}
        # The counter that random operators combine with their seed. Each run feeds it a new value.
        self.draw = placeholder((), INT64)
        self._origins[self.draw.node] = Origin.DEVICE
        self._first_answers = answers or {}
        self._answers: Answers = {}
        # How many questions (`read` or `ask_host`) the current step has asked so far.
        self._turn = 0
        self._checked: set[tuple[Hashable, int, int]] = set()
        # Value numbering: nodes that compute the same thing get the same number. Indices that every
        # layer derives from the same input are therefore checked only once.
        self._numbers: dict[Node, int] = {}
        self._structures: dict[Hashable, int] = {}
        # The feeds whose values, and not only their shapes, this plan depends on.
        self.deciding: set[Node] = set()
        # Scalars computed from feeds. The plan is valid only while each is at most its ceiling.
        self.ceilings: dict[Value, int] = {}
        # Indices that come straight from a feed. The host checks them before each run.
        self.fed_indices: list[tuple[Value, IndexCheck]] = []
        # Bounds checks that run on the device. Each flag is a scalar, and is not 0 on failure.
        self.flags: list[tuple[Value, IndexCheck]] = []

    def origin(self, value: Value) -> Origin:
        origins = self._origins
        if value.node not in origins:
            # Most values that are asked about are constants, which need no walk of the graph.
            for node in nodes_behind([value], origins) if value.node.inputs else [value.node]:
                origins[node] = _origin_from(node, {origins[x.node] for x in node.inputs})
        return origins[value.node]

    def start_step(self) -> None:
        self._answers, self._first_answers, self._turn = self._first_answers, {}, 0

    def ask_host(self, work: Work | None, *operands: AnyValue) -> Sequence[Any]:
        """Returns the results of `work`, which the host calls with `operands` at each run.

        The first call raises `Paused`. The step is later built again, and the same call then
        returns symbolic values for those results. With no `work`, the one operand is read back.
        """
        turn, self._turn = self._turn, self._turn + 1
        if turn not in self._answers:
            raise Paused(work, operands, turn, self._answers)
        return self._answers[turn]

    def read(self, value: Value, from_device: bool = False) -> Array:
        """Returns the elements of `value`, pausing the build if the device must compute them.

        Each different result gets its own plan for the rest of the model. `from_device` pauses even
        if the host could compute the value from small feeds. The plan is then keyed by the result
        instead of by those feeds, which suits a result that many feeds share, such as a count.
        """
        origin = self.origin(value)
        needs_device = origin in (Origin.KERNELS, Origin.DEVICE)
        if needs_device or (from_device and origin == Origin.FEEDS) or self._turn in self._answers:
            (value,) = self.ask_host(None, value)
        else:
            self._turn += 1
        return self._evaluate(value)

    def read_at_least(self, number: Value, floor: int) -> int:
        """Reads max(number, floor), so that one plan can serve every `number` up to `floor`."""
        if self.origin(number) != Origin.FEEDS or self._turn in self._answers:
            return int(self.read(apply("maximum", number, floor)))
        deciding = self.deciding.copy()
        found = int(self.read(number))
        if found <= floor and self.deciding != deciding:
            # Keep the feeds' values out of the cache key. Each run checks the bound instead.
            self.deciding = deciding
            self.ceilings[number] = min(floor, self.ceilings.get(number, floor))
        return max(found, floor)

    def sliding_length(self, start: Value, end: Value, size: int) -> int | None:
        """Returns `end − start` for a slice that moves at each iteration of a loop.

        One plan then serves every slice of that length that lies inside the axis, which has `size`
        elements. Returns None outside a loop's body, if the bounds do not come from small feeds, or
        if the slice is empty or out of range.
        """
        if not (self._is_iteration and self.origin(start) == self.origin(end) == Origin.FEEDS):
            return None
        deciding = self.deciding.copy()
        first, last = (self._evaluate(x).item() for x in (start, end))
        self.deciding = deciding
        if not 0 <= first < last <= size:
            return None
        is_outside = apply("maximum", apply("less", start, 0), apply("less", size, end))
        has_changed = apply("not_equal", subtract(end, start), last - first)
        # A ceiling of 0 makes the plan valid only while both conditions are false.
        self.ceilings[apply("maximum", is_outside, has_changed)] = 0
        return int(last - first)

    def peek(self, value: Value) -> Array | None:
        """Returns the elements of a constant that the host can compute, or None. Never pauses."""
        if self.origin(value) < Origin.KERNELS:
            try:
                return self._evaluate(value)
            except UnsupportedError:
                self._origins[value.node] = Origin.KERNELS
        return None

    def folded(self, value: Value, largest: int) -> Value:
        """Folds `value` into a constant, if it is known and has at most `largest` elements.

        Any other value is returned unchanged.
        """
        node = value.node
        if not node.inputs or node.size > largest or self.origin(value) > self._foldable:
            return value
        is_broadcast = value.size > node.size
        distinct = node.value if is_broadcast else value
        array = self.peek(distinct)
        if array is None or (is_half(array.dtype) and self._leaves_range(distinct, array)):
            return value
        stored = constant(array)
        return Value(stored.node, value.view) if is_broadcast else stored

    def _leaves_range(self, value: Value, rounded: Array) -> bool:
        """Whether rounding to 16 bits overflowed to infinity or underflowed to zero.

        Such a value is not folded, because later steps may need its float32 result.
        """
        lost = np.isinf(rounded) | (rounded == 0)
        return bool(lost.any() and (self._evaluate(cast(value, FLOAT32)) != rounded)[lost].any())

    def check_indices(self, indices: Value, check: IndexCheck) -> None:
        """Checks constant indices now, fed ones before each run, and all others on the device."""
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
            # Skip the reduction for a single index, since it would cost an extra dispatch.
            if outside.size > 1:
                outside = accumulate("max", outside, range(outside.ndim))
            self.flags.append((outside, check))

    def _number_of(self, wanted: Node) -> int:
        """Returns a number that is equal for nodes that apply the same ops to the same inputs."""
        numbers = self._numbers
        for node in nodes_behind([wanted.value], known=numbers):
            inputs = tuple((numbers[x.node], x.view) for x in node.inputs)
            structure = (node.op, inputs, node.shape, node.dtype)
            numbers[node] = self._structures.setdefault(structure, len(self._structures))
        return numbers[wanted]

    def _feed_behind(self, indices: Value) -> Value | None:
        """If `indices` is a view of a host feed, or a lossless cast of one, returns that view."""
        node = indices.node
        if isinstance(node.op, Copy) and indices.view.covers(node.size):
            source = node.inputs[0]
            if np.can_cast(source.dtype, node.dtype):
                indices = source
        return indices if self._feeds.get(indices.node) is not None else None

    def _evaluate(self, value: Value) -> Array:
        return evaluate(widen_intermediates([value])[0], self._feed)

    def _feed(self, node: Node) -> Array:
        array = self._feeds[node]
        assert array is not None
        self.deciding.add(node)
        return array


def _origin_of_feed(array: Array | None) -> Origin:
    if array is None:
        return Origin.DEVICE
    limit = _MAX_DECIDING_INTEGERS if array.dtype.kind in "iub" else _MAX_DECIDING_FLOATS
    return Origin.FEEDS if array.size <= limit else Origin.DEVICE


def _origin_from(node: Node, inputs: set[Origin]) -> Origin:
    if not inputs:
        return Origin(isinstance(node.op, Constant) and node.op.is_weight)
    latest = max(inputs)
    # An op's twin is its NumPy version, with which the host can compute it.
    has_twin = node.op.has_twin
    if latest == Origin.FEEDS:
        is_small = max(node.size, *(x.size for x in node.inputs)) <= _MAX_DECIDING_INTEGERS
        is_shape_arithmetic = has_twin and is_small and inputs <= {Origin.SHAPES, Origin.FEEDS}
        return Origin.FEEDS if is_shape_arithmetic else Origin.DEVICE
    return latest if has_twin else max(latest, Origin.KERNELS)
