"""What the host knows while one plan is built, and what each run of that plan must check."""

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

# The host works shapes out from feeds of up to this many integers, or floats. The bytes of such a
# feed are then a part of each plan's key. What depends on a larger one is computed on the device.
_MAX_DECIDING_INTEGERS, _MAX_DECIDING_FLOATS = 2**16, 16


class Origin(IntEnum):
    """What a value depends on, ordered by how late it is known."""

    SHAPES = 0
    WEIGHTS = 1
    # It is the same in every run, but only the device can compute it.
    KERNELS = 2
    # Small feeds, in a way that the host can follow.
    FEEDS = 3
    # Feeds, in any other way.
    DEVICE = 4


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


def raise_if_flagged(checks: Sequence[IndexCheck], flags: Sequence[Array]) -> None:
    for check, failed in zip(checks, flags):
        if failed:
            raise check.failure()


class Knowledge:
    """With no `feeds` the model is loading, and its weights are still on the host.

    A feed that is on the device has None for its array. A `shared` one is also where an output
    goes, so an operator that updates a cache may leave the rest of it as it is. `answers` are for
    the first step, which has paused before.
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
        # A leaf that is 0 at the first run that uses it, and counts up from there.
        self.draw = placeholder((), INT64)
        self._origins[self.draw.node] = Origin.DEVICE
        self._first_answers = answers or {}
        self._answers: Answers = {}
        self._turn = 0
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
        if value.node not in origins:
            # Most questions are about constants, which need no walk.
            for node in nodes_behind([value], origins) if value.node.inputs else [value.node]:
                origins[node] = _origin_from(node, {origins[x.node] for x in node.inputs})
        return origins[value.node]

    def start_step(self) -> None:
        self._answers, self._first_answers, self._turn = self._first_answers, {}, 0

    def ask_host(self, work: Work | None, *operands: AnyValue) -> Sequence[Any]:
        """What `work` gives at each run. It pauses the build, and the step is then built again."""
        turn, self._turn = self._turn, self._turn + 1
        if turn not in self._answers:
            raise Paused(work, operands, turn, self._answers)
        return self._answers[turn]

    def read(self, value: Value, from_device: bool = False) -> Array:
        """The elements. Each different result gets a plan of its own for the rest of the model.

        `from_device` is for what many different feeds have in common, such as a count.
        """
        origin = self.origin(value)
        needs_device = origin in (Origin.KERNELS, Origin.DEVICE)
        if needs_device or (from_device and origin == Origin.FEEDS) or self._turn in self._answers:
            (value,) = self.ask_host(None, value)
        else:
            self._turn += 1
        return self._evaluate(value)

    def read_at_least(self, number: Value, floor: int) -> int:
        """max(number, floor). While that is the floor, a new number needs no new plan."""
        if self.origin(number) != Origin.FEEDS or self._turn in self._answers:
            return int(self.read(apply("maximum", number, floor)))
        deciding = self.deciding.copy()
        found = int(self.read(number))
        if found <= floor and self.deciding != deciding:
            self.deciding = deciding
            self.ceilings[number] = min(floor, self.ceilings.get(number, floor))
        return max(found, floor)

    def sliding_length(self, start: Value, end: Value, size: int) -> int | None:
        """The length of a span that moves with a loop, within an axis of that size.

        The plan then holds wherever the span lies. None for any other span.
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
        self.ceilings[apply("maximum", is_outside, has_changed)] = 0
        return int(last - first)

    def peek(self, value: Value) -> Array | None:
        """The elements, if they are the same in every run and the host can work them out."""
        if self.origin(value) < Origin.KERNELS:
            try:
                return self._evaluate(value)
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
        if array is None or (is_half(array.dtype) and self._leaves_range(distinct, array)):
            return value
        stored = constant(array)
        return Value(stored.node, value.view) if is_broadcast else stored

    def _leaves_range(self, value: Value, rounded: Array) -> bool:
        """Whether 16 bits made an infinity or a zero of a number that later steps may need."""
        lost = np.isinf(rounded) | (rounded == 0)
        return bool(lost.any() and (self._evaluate(cast(value, FLOAT32)) != rounded)[lost].any())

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
    has_twin = node.op.has_twin
    if latest == Origin.FEEDS:
        is_small = max(node.size, *(x.size for x in node.inputs)) <= _MAX_DECIDING_INTEGERS
        is_shape_arithmetic = has_twin and is_small and inputs <= {Origin.SHAPES, Origin.FEEDS}
        return Origin.FEEDS if is_shape_arithmetic else Origin.DEVICE
    return latest if has_twin else max(latest, Origin.KERNELS)
