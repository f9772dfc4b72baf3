"""A model made ready for one input signature, and the cache of those."""

from collections.abc import Hashable, Sequence

import numpy as np

from gpuact._core.cache import BoundedCache
from gpuact._core.dtypes import Array, DType
from gpuact._core.errors import DeviceMismatchError
from gpuact._core.lock import Lock
from gpuact._engine.program import Handle, Program, input_node
from gpuact._engine.weights import Weights
from gpuact._graph.absorb import absorb_operands
from gpuact._graph.evaluate import evaluate
from gpuact._graph.order import nodes_behind
from gpuact._graph.widen import widen_intermediates
from gpuact._onnx.build import build_graph
from gpuact._onnx.errors import FeedError, require
from gpuact._onnx.feeds import OnDevice, check_feed, output_positions
from gpuact._onnx.knowledge import IndexCheck, Knowledge, NeededOnHost
from gpuact._onnx.model import Model
from gpuact._onnx.request import Request
from gpuact._onnx.tensors import checked_shape
from gpuact._ops.constant import is_constant
from gpuact._ops.movement import Write, store
from gpuact._ops.node import Node, Value, contiguous, copy, placeholder
from gpuact._ops.subscript import require_writable
from gpuact._runtime.device import Device, default_device
from gpuact._runtime.index_report import download_checked
from gpuact._runtime.round_trip import round_trip
from gpuact._runtime.storage import Storage, upload

MAX_PLANS = 64


class _Inputs:
    """The leaves of the graph for one request."""

    def __init__(self, request: Request) -> None:
        self._request = request
        # By the position of their storage in the request, and by that of their feed.
        self.resident: dict[int, Node] = {}
        self.hosted: dict[Node, int] = {}
        self.feeds: list[Value] = []
        for position, x in enumerate(request.feeds):
            shape = checked_shape(x.shape)
            if isinstance(x, OnDevice):
                self.feeds.append(self._value(x))
            else:
                self.feeds.append(placeholder(shape, x.dtype.newbyteorder("=")))
                self.hosted[self.feeds[-1].node] = position
        self.targets = [x and self._value(x) for x in request.targets or ()]

    def _value(self, x: OnDevice) -> Value:
        place, layout, view = self._request.placed(x)
        return Value(self.resident.setdefault(place, input_node(layout)), view)

    def knowledge(self) -> Knowledge:
        arrays = {node: self._request.array(position) for node, position in self.hosted.items()}
        shared = {target.node for target in self.targets if target}
        return Knowledge({**dict.fromkeys(self.resident.values()), **arrays}, shared)


class _NeedsArrays(Exception):
    def __init__(self, positions: list[int]) -> None:
        self.positions = positions


class Executable:
    def __init__(self, model: Model, request: Request, weights: Weights) -> None:
        positions = output_positions(model.outputs, request.wanted)
        for port, feed in zip(model.inputs, request.feeds):
            check_feed(port, feed)
        inputs = _Inputs(request)
        knowledge = inputs.knowledge()
        try:
            results = build_graph(
                model.graph, dict(zip(model.graph.inputs, inputs.feeds)), knowledge
            )
        except NeededOnHost as needed:
            raise _NeedsArrays(
                [n for n, x in enumerate(inputs.feeds) if x.node is needed.node]
            ) from None
        for port, result in zip(model.outputs, results):
            require(
                port.dtype is None or port.dtype == result.dtype,
                f"output {port.name!r} is declared {port.dtype}, but is {result.dtype}.",
            )
        named = [(model.outputs[position].name, results[position]) for position in positions]
        outputs, updates = _outputs_and_updates(named, inputs.targets or [None] * len(named))
        if inputs.resident or request.targets is not None:
            # A result must not be a feed or a weight itself: the caller may write to it.
            outputs = [x if x.node.inputs else copy(x) for x in outputs]
        outputs += [flag for flag, _ in knowledge.flags]
        finals = absorb_operands(widen_intermediates([*outputs, *(x.value for x in updates)]))
        leaves = [node for node in nodes_behind(finals) if not node.inputs]
        hosted = [node for node in leaves if node in inputs.hosted]
        constants = [node for node in leaves if is_constant(node)]
        resident = [inputs.resident[place] for place in sorted(inputs.resident)]

        self.deciding = {inputs.hosted[node] for node in knowledge.deciding}
        self.program = Program(
            weights.device,
            [*resident, *hosted, *constants],
            finals[: len(outputs)],
            [x.node for x in finals[len(outputs) :]],
            for_host=request.targets is None,
        )
        self._device = weights.device
        self._hosted = inputs.hosted
        self._uploads = [(inputs.hosted[node], node.dtype) for node in hosted]
        self._constants = [weights.storage_of(node) for node in constants]
        self._ceilings = knowledge.ceilings
        self._fed_indices = knowledge.fed_indices
        self._flagged = [check for _, check in knowledge.flags]

    def admits(self, request: Request) -> bool:
        """Whether the numbers that the plan assumed to be small enough still are."""

        def feed(node: Node) -> Array:
            return request.array(self._hosted[node])

        return all(evaluate(x, feed) <= ceiling for x, ceiling in self._ceilings.items())

    def run(self, request: Request) -> list[Array]:
        """The outputs of a request with no targets."""
        arrays = self._checked_arrays(request)
        results = round_trip(self._device, arrays, lambda fed: self._record(request, fed))
        count = len(results) - len(self._flagged)
        raise_if_flagged(self._flagged, results[count:])
        return results[:count]

    def run_on_device(self, request: Request) -> list[Handle]:
        """Reads nothing back, unless the device has had indices to check."""
        assert request.targets is not None
        fed = [upload(*feed, self._device) for feed in self._checked_arrays(request)]
        results = self._record(request, fed)
        if self._flagged:
            flags = download_checked(self._device, results[-len(self._flagged) :])
            raise_if_flagged(self._flagged, flags)
        fresh = iter(results)
        return [target or next(fresh) for target in request.targets]

    def _checked_arrays(self, request: Request) -> list[tuple[Array, DType]]:
        for (node, view), check in self._fed_indices:
            check.verify(view.of(np.ascontiguousarray(request.array(self._hosted[node]))))
        return [(request.array(position), dtype) for position, dtype in self._uploads]

    def _record(self, request: Request, fed: list[Storage]) -> list[Handle]:
        starts = {place: start for place, start in enumerate(request.starts.values()) if start}
        return self.program.run(self._device, [*request.starts, *fed, *self._constants], (), starts)


def raise_if_flagged(checks: Sequence[IndexCheck], flags: Sequence[Array]) -> None:
    for check, failed in zip(checks, flags):
        if failed:
            raise check.failure()


def _outputs_and_updates(
    results: Sequence[tuple[str, Value]], targets: Sequence[Value | None]
) -> tuple[list[Value], list[Node]]:
    """The results that need new buffers, and what the targets hold once the others are in them."""
    outputs = []
    updates: dict[Node, Node] = {}
    for (name, result), target in zip(results, targets):
        if target is None:
            outputs.append(contiguous(result))
            continue
        if (target.shape, target.dtype) != (result.shape, result.dtype):
            raise FeedError(
                f"output {name!r} is {result.dtype} {result.shape}, but is bound to a value of "
                f"{target.dtype} {target.shape}. Bind one that fits, or use bind_output(name)."
            )
        require_writable(target.view)
        before = updates.get(target.node, target.node)
        is_update = isinstance(result.node.op, Write) and result.node.inputs[0].node is before
        is_in_place = is_update and result.view == target.view
        updates[target.node] = result.node if is_in_place else store(before, target.view, result)
    return outputs, [node for node in updates.values() if node.inputs]


class Executables:
    """Keyed by the feeds' shapes and types, and by the values of those that decide a shape."""

    def __init__(self, model: Model, device: Device | None, weights: Weights | None = None) -> None:
        self.model = model
        self._device = device
        self._weights = weights
        self._cache: BoundedCache[Executable] = BoundedCache(MAX_PLANS)
        # These only grow, so that no key made before one grew equals a key made after.
        self._deciding: tuple[int, ...] = ()
        # The feeds that some plan needed the host to read, though they were on the device.
        self._read_back: tuple[int, ...] = ()
        self._building = Lock()

    def get(self, request: Request) -> tuple[Executable, Request]:
        """The executable, and the request as it must be run."""
        if request.starts:
            request = self._on_own_device(request)
        built = self._cached(request)
        return (built, request) if built else self._building.hold_once(self._build, request)

    def _on_own_device(self, request: Request) -> Request:
        device = self._weights.device if self._weights else self._device or default_device()
        if any(x and x.storage.device is not device for x in request.targets or ()):
            raise DeviceMismatchError(
                f"An output is bound to a value that is not on the session's device, {device}."
            )
        feeds = enumerate(request.feeds)
        foreign = [
            n for n, x in feeds if isinstance(x, OnDevice) and x.storage.device is not device
        ]
        return request.with_arrays_at([*self._read_back, *foreign])

    def _cached(self, request: Request) -> Executable | None:
        built = self._cache.get(request.key)
        if built and built.admits(request):
            return built
        built = self._cache.get(self._key_with_values(request)) if self._deciding else None
        return built if built and built.admits(request) else None

    def _key_with_values(self, request: Request) -> Hashable:
        return request.key, *[request.array(position).tobytes() for position in self._deciding]

    def _build(self, request: Request) -> tuple[Executable, Request]:
        if built := self._cached(request):
            return built, request
        self._weights = self._weights or Weights(self._device or default_device())
        try:
            fresh = Executable(self.model, request, self._weights)
        except _NeedsArrays as needed:
            self._read_back += tuple(needed.positions)
            return self._build(request.with_arrays_at(self._read_back))
        self._deciding += tuple(fresh.deciding.difference(self._deciding))
        key = self._key_with_values(request) if fresh.deciding else request.key
        self._cache.discard(key)
        return self._cache.get_or_make(key, lambda: fresh), request
