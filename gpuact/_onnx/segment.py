"""Builds and plans one segment of a model, for one set of input shapes.

Most models are a single segment. Where the next step needs a number that only the device can
compute, such as the count of a NonZero, the build *pauses* and the segment ends. At each run the
host reads that number back, and passes it to the next segment as a feed (an input).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT64, Array, DType, is_float
from gpuact._core.sources import Sources
from gpuact._engine.program import Handle, Program, input_node
from gpuact._engine.weights import Weights
from gpuact._graph.absorb import absorb_operands
from gpuact._graph.channels_last import put_channels_last
from gpuact._graph.evaluate import evaluate
from gpuact._graph.order import nodes_behind
from gpuact._graph.pack import pack_constant_weights
from gpuact._graph.provenance import attribute, keep_absorbed_sources
from gpuact._graph.steps.graph import Step
from gpuact._graph.widen import widen_intermediates
from gpuact._onnx.build import resume
from gpuact._onnx.feeds import Feed, OnDevice, Tensors, sequence_of
from gpuact._onnx.knowledge import Knowledge, Origin
from gpuact._onnx.outputs import check_output, outputs_and_updates
from gpuact._onnx.pauses import Answers, Frame, Paused, Work
from gpuact._onnx.ports import Port, computed_in
from gpuact._onnx.request import Request
from gpuact._onnx.tensors import checked_shape
from gpuact._onnx.values import ABSENT, SHAPE_SIZED, AnyValue, SequenceValue, map_values
from gpuact._ops.constant import is_constant
from gpuact._ops.node import Node, Value, contiguous, copy, placeholder
from gpuact._ops.pointwise import cast
from gpuact._runtime.storage import Storage

# Returns one of a segment's results, given the request and the outputs of the segment's program.
_Export: TypeAlias = Callable[[Request, Sequence[Any]], Any]


class Stage:
    """The unplanned form of a segment: a whole model, a loop's body, or what follows a pause.

    A stage is built into one segment for each set of input shapes.

    `start` takes the symbolic feeds. It returns the steps to build, and the results of any pauses
    that the first step has already made. `ports` are the model's declared outputs, or None for a
    loop's body, whose results the user never sees.
    """

    def __init__(
        self,
        start: Callable[[list[AnyValue]], tuple[list[Frame], Answers]],
        ports: Sequence[Port] | None,
    ) -> None:
        self.start, self.ports = start, ports
        # The positions of the feeds whose values, and not just shapes, are in a plan's cache key.
        # Positions are only ever appended, so an older, shorter key never equals a newer one.
        self.deciding: tuple[int, ...] = ()


class Pause(NamedTuple):
    """What the host does between a segment and the next stage, `rest`.

    `work` is a function that the host calls, such as one that runs a loop. The segment's first
    `carried` results go to `rest` unchanged. Its other results are the arguments of `work`, and
    `rest` gets what `work` returns in their place.

    If there is no `work`, `rest` gets every result. Those at the positions in `read` are first read
    back to the host.
    """

    step: Step
    work: Work | None
    carried: int
    read: list[int]
    rest: Stage


class _Inputs:
    """The graph's input nodes for one request."""

    def __init__(self, request: Request) -> None:
        self._request = request
        # The nodes of tensors that are already on the device, by the position of their storage.
        self.resident: dict[int, Node] = {}
        # The nodes of NumPy arrays and of sequences, each with the position of its feed.
        self.hosted: dict[Node, int] = {}
        self.sequences: dict[Node, int] = {}
        self.feeds = [self._feed(position, x) for position, x in enumerate(request.feeds)]
        self.targets = [x and self._on_device(x) for x in request.targets or ()]

    def _feed(self, position: int, x: Feed) -> AnyValue:
        if x is None:
            return ABSENT
        if isinstance(x, Tensors):
            token = placeholder((), x.dtype)
            self.sequences[token.node] = position
            return SequenceValue(x.dtype, (), token)
        shape = checked_shape(x.shape)
        if isinstance(x, OnDevice):
            return self._on_device(x)
        value = placeholder(shape, computed_in(x.dtype))
        self.hosted[value.node] = position
        return value

    def _on_device(self, x: OnDevice) -> Value:
        place, layout, view = self._request.placed(x)
        return Value(self.resident.setdefault(place, input_node(layout)), view)

    def knowledge(self, answers: Answers, stage: Stage) -> Knowledge:
        arrays = {node: self._request.array(position) for node, position in self.hosted.items()}
        unknown = dict.fromkeys([*self.resident.values(), *self.sequences])
        shared = {target.node for target in self.targets if target}
        return Knowledge({**unknown, **arrays}, shared, answers, is_iteration=stage.ports is None)


class _Exports:
    """Collects the values that the segment's program must output.

    To *export* a result is to make a function that fetches it at each run: from the program's
    outputs, from the feeds, or by computing it on the host.
    """

    def __init__(self, inputs: _Inputs, knowledge: Knowledge) -> None:
        self._hosted, self._sequences = inputs.hosted, inputs.sequences
        self._knowledge = knowledge
        self.outputs: list[Value] = []

    def of(self, x: AnyValue, tensor: Callable[[Value], _Export]) -> _Export:
        """Exports a tensor, a sequence or an empty optional. `tensor` exports each tensor in it."""
        if x is ABSENT:
            return lambda request, outputs: None
        if isinstance(x, Value):
            return tensor(x)
        dtype, parts = x.dtype, [tensor(each) for each in x.tensors]
        earlier = x.earlier and self.as_it_is(x.earlier)

        def sequence(request: Request, outputs: Sequence[Any]) -> Tensors:
            before = earlier(request, outputs).tensors if earlier else ()
            return sequence_of(dtype, (*before, *(part(request, outputs) for part in parts)))

        return sequence

    def on_device(self, x: Value) -> _Export:
        position = len(self.outputs)
        self.outputs.append(x)
        return lambda request, outputs: outputs[position]

    def as_it_is(self, x: Value) -> _Export:
        """Exports `x` for a later segment.

        A few numbers that the host can compute, such as a shape, are passed as an array. Anything
        else stays on the device, and is not copied.
        """
        hosted, origin = self._hosted, self._knowledge.origin(x)
        fed = self._sequences.get(x.node)
        if fed is not None:
            return lambda request, outputs: request.feeds[fed]
        is_arithmetic = is_float(x.dtype) and bool(x.node.inputs)
        if x.size > SHAPE_SIZED or is_arithmetic or origin not in (Origin.SHAPES, Origin.FEEDS):
            return self.on_device(x)
        return lambda request, outputs: evaluate(x, lambda node: request.array(hosted[node]))


class Segment:
    """A stage's compiled program for one request's shapes, and any pause that follows it."""

    def __init__(self, stage: Stage, request: Request, weights: Weights) -> None:
        inputs = _Inputs(request)
        frames, answers = stage.start(inputs.feeds)
        knowledge = inputs.knowledge(answers, stage)
        exports = _Exports(inputs, knowledge)
        self.pause: Pause | None = None
        updates: list[Node] = []
        try:
            results = resume(frames, knowledge)
        except Paused as paused:
            self.pause, self._exports = _pause(paused, stage, exports, knowledge)
        else:
            if stage.ports is None:
                self._exports = [exports.of(x, exports.as_it_is) for x in results]
            else:
                sources = {name: x.sources for x in frames[-1].steps for name in x.outputs}
                self._exports, updates = _final(
                    stage.ports, results, sources, request, inputs, exports
                )
        # Whether its outputs go straight back to the caller, as arrays.
        self.is_for_host = not (self.pause or stage.ports is None) and request.targets is None
        outputs = [*exports.outputs, *(flag for flag, _ in knowledge.flags)]
        built = [*outputs, *(x.value for x in updates)]
        finals = absorb_operands(widen_intermediates(built))
        finals = put_channels_last(finals, weights.device._stream.capabilities.family)
        finals = pack_constant_weights(finals)
        keep_absorbed_sources(built, finals)
        leaves = [node for node in nodes_behind(finals) if not node.inputs]
        hosted = [node for node in leaves if node in inputs.hosted]
        constants = [node for node in leaves if is_constant(node)]
        resident = [inputs.resident[place] for place in sorted(inputs.resident)]
        drawn = [node for node in leaves if node is knowledge.draw.node]

        self.program = Program(
            weights.device,
            [*resident, *hosted, *drawn, *constants],
            finals[: len(outputs)],
            [x.node for x in finals[len(outputs) :]],
            for_host=self.is_for_host,
        )
        self.deciding = {inputs.hosted[node] for node in knowledge.deciding}
        # The index checks done on the device. Each has a flag among the program's last outputs,
        # which is nonzero if the check failed.
        self.checks = [check for _, check in knowledge.flags]
        self._device = weights.device
        self._hosted = inputs.hosted
        self._uploads = [(inputs.hosted[node], node.dtype) for node in hosted]
        self._is_random = bool(drawn)
        self._constants = [weights.storage_of(node) for node in constants]
        self._ceilings = knowledge.ceilings
        self._fed_indices = knowledge.fed_indices

    def admits(self, request: Request) -> bool:
        """Whether the plan is valid for `request`.

        A plan may assume that some numbers computed from the feeds stay under a bound. See
        `Knowledge.ceilings`.
        """

        def feed(node: Node) -> Array:
            return request.array(self._hosted[node])

        return all(evaluate(x, feed) <= ceiling for x, ceiling in self._ceilings.items())

    def uploads(self, request: Request, draws: Iterator[int]) -> list[tuple[Array, DType]]:
        """Checks any fed indices, and returns the arrays to upload before `record` is called."""
        for (node, view), check in self._fed_indices:
            check.verify(view.of(np.ascontiguousarray(request.array(self._hosted[node]))))
        arrays = [(request.array(position), dtype) for position, dtype in self._uploads]
        return [*arrays, (np.array(next(draws)), INT64)] if self._is_random else arrays

    def record(self, request: Request, uploaded: list[Storage]) -> list[Handle]:
        starts = {place: start for place, start in enumerate(request.starts.values()) if start}
        inputs = [*request.starts, *uploaded, *self._constants]
        return self.program.run(self._device, inputs, (), starts)

    def results(self, request: Request, outputs: Sequence[Any]) -> list[Any]:
        return [export(request, outputs) for export in self._exports]


def symbolic_results(stage: Stage, request: Request) -> list[AnyValue]:
    inputs = _Inputs(request)
    frames, answers = stage.start(inputs.feeds)
    return resume(frames, inputs.knowledge(answers, stage))


def _final(
    ports: Sequence[Port],
    results: Sequence[AnyValue],
    sources: Mapping[str, Sources],
    request: Request,
    inputs: _Inputs,
    exports: _Exports,
) -> tuple[list[_Export], list[Node]]:
    """Ends the model's last segment.

    Returns an export for each output that needs a new buffer, and a write for each buffer that the
    caller bound as an output. `sources` maps each output's name to the ONNX nodes that compute it.
    """
    for port, result in zip(ports, results):
        check_output(port, result, stays_on_device=request.targets is not None)
    named = [(port.name, result) for port, result in zip(ports, results)]
    targets = inputs.targets or [None] * len(named)
    fresh, updates = outputs_and_updates(named, targets)
    # A result must not share its buffer with a feed or a weight, as the caller may write to it. So
    # such a result is copied, unless all feeds come from the host and all results go back there.
    may_share = not inputs.resident and request.targets is None

    def tensor(name: str, x: Value) -> _Export:
        result = contiguous(x) if may_share or x.node.inputs else copy(x)
        # A Transpose or a Slice is only a view, so this copy may be all the work that it causes.
        attribute([result.node], sources.get(name, ()))
        return exports.on_device(result)

    names = [port.name for port, target in zip(ports, targets) if target is None]
    return [exports.of(x, partial(tensor, name)) for name, x in zip(names, fresh)], updates


def _pause(
    paused: Paused, stage: Stage, exports: _Exports, knowledge: Knowledge
) -> tuple[Pause, list[_Export]]:
    """Ends a segment at a pause. Returns the pause, and the exports of the segment's results.

    Each value that later steps need, and that depends on a feed, is fed to the next segment.
    """
    carried: dict[Value, None] = {}
    # The next stage holds a placeholder for each carried value. Holding the value itself would keep
    # this segment's whole graph in memory.
    stand_ins: dict[Value, Value] = {}

    def carry(x: Value) -> Value:
        if knowledge.origin(x) < Origin.FEEDS:
            return x
        carried[x] = None
        return stand_ins.setdefault(x, placeholder((), x.dtype))

    frames, answers = _with_values(paused.frames, paused.answers, carry)
    # Within a segment, `widen_intermediates` keeps computed float16 values in float32. Carry them
    # across the pause in float32 too, so that a pause adds no rounding.
    values = [_widened(x) if is_float(x.dtype) and x.node.inputs else x for x in carried]
    read = [n for n, x in enumerate(values) if x.size <= SHAPE_SIZED and not is_float(x.dtype)]
    if paused.work is None:
        # Read back the other small integer tensors too. They may decide a later shape, and sharing
        # this readback saves another.
        values = [contiguous(x) if n in read else x for n, x in enumerate(values)]
        (wanted,) = paused.operands
        assert isinstance(wanted, Value)
        operands = [exports.on_device(contiguous(wanted))]
    else:
        operands = [exports.of(x, exports.as_it_is) for x in paused.operands]
    results = [*map(exports.as_it_is, values), *operands]
    leaves, turn = [stand_ins[x] for x in carried], paused.turn

    def start(feeds: list[AnyValue]) -> tuple[list[Frame], Answers]:
        fed: dict[Value, Value] = {}
        for leaf, x in zip(leaves, feeds):
            value = x.earlier if isinstance(x, SequenceValue) else x
            assert isinstance(value, Value)
            fed[leaf] = cast(value, leaf.dtype)
        resumed, earlier = _with_values(frames, answers, lambda x: fed.get(x, x))
        return resumed, {**earlier, turn: feeds[len(leaves) :]}

    rest = Stage(start, stage.ports)
    return Pause(frames[0].steps[0], paused.work, len(leaves), [*read, len(leaves)], rest), results


def _widened(x: Value) -> Value:
    return x if x.dtype == FLOAT32 else Value(cast(x.node.value, FLOAT32).node, x.view)


def _with_values(
    frames: Sequence[Frame], answers: Answers, function: Callable[[Value], Value]
) -> tuple[list[Frame], Answers]:
    mapped = [
        frame._replace(scope={name: map_values(x, function) for name, x in frame.scope.items()})
        for frame in frames
    ]
    return mapped, {turn: [map_values(x, function) for x in xs] for turn, xs in answers.items()}
