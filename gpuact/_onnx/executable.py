"""A model on a device: its weights, and the segments that have been planned for it.

A segment is a compiled part of the model, for one set of input shapes. Most models have only one
part. A stage is such a part before it is compiled. segment.py describes both.
"""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuact._core.cache import BoundedCache
from gpuact._core.errors import DeviceMismatchError
from gpuact._core.lock import Lock
from gpuact._engine.explain import Explanation
from gpuact._engine.program import Handle
from gpuact._engine.weights import Weights
from gpuact._graph.steps.graph import Graph
from gpuact._graph.steps.unused import drop_unused
from gpuact._onnx.feeds import Feed, OnDevice, Tensors, check_feed, output_positions, rounded
from gpuact._onnx.model import Model
from gpuact._onnx.operators.loops import captured_by
from gpuact._onnx.pauses import Answers, Frame
from gpuact._onnx.ports import FLOAT64, Port
from gpuact._onnx.request import Request
from gpuact._onnx.run import Run
from gpuact._onnx.segment import Segment, Stage
from gpuact._onnx.values import AnyValue
from gpuact._runtime.device import Device, default_device

# How many segments a session caches. The first limit is for segments that begin the model. The
# second is for all others: loop bodies, and the segments that follow a readback or a loop.
MAX_PLANS, MAX_LATER_SEGMENTS = 64, 256


class Executables:
    """Runs a model on one device, and caches the segments that it plans.

    The cache key is the shapes and types of the feeds. If a feed's values decide a shape or a
    branch, those values are in the key too.
    """

    def __init__(self, model: Model, device: Device | None, weights: Weights | None = None) -> None:
        self.model = model
        # Advances each time a segment with random operators runs, so that it draws new numbers.
        self.draws = itertools.count()
        # An identity graph, with which `Run.write` copies a tensor into a buffer on the device.
        self.copying = _stage(Graph(("x",), ("x",), [], {}), ["x"], [Port("x", None, None)])
        self._device = weights.device if weights else device
        self._weights = weights
        self._first: BoundedCache[Segment] = BoundedCache(MAX_PLANS)
        self._later: BoundedCache[Segment] = BoundedCache(MAX_LATER_SEGMENTS)
        # `_entries` holds the model's first stage for each tuple of wanted outputs. `_bodies` holds
        # the stage of each loop body, keyed by `id(body)`.
        self._entries: BoundedCache[_Entry] = BoundedCache(MAX_PLANS)
        self._bodies: BoundedCache[Stage] = BoundedCache(MAX_LATER_SEGMENTS)
        ports = (*model.inputs, *model.outputs)
        self._has_float64 = any(port.dtype is FLOAT64 for port in ports)
        self._building = Lock()

    @property
    def device(self) -> Device:
        self._device = self._device or default_device()
        return self._device

    def run(self, request: Request) -> list[Any]:
        """Runs the model, and downloads each output as an array, a list of arrays, or None."""
        run, ports, results = self._finish(request)
        for position, x in enumerate(results):
            if isinstance(x, Tensors):
                # Copies, as a tensor may be one of the caller's own feeds.
                results[position] = [np.array(array) for array in run.read(x.tensors)]
        return list(map(_as_declared, ports, results)) if self._has_float64 else results

    def run_on_device(self, request: Request) -> list[Handle]:
        """Runs the model, and leaves its outputs on the device.

        A model with one segment then needs no readback, except for bounds checks on the device.
        """
        assert request.targets is not None
        run, _, results = self._finish(request)
        run.settle()
        fresh = iter(results)
        return [target or next(fresh) for target in request.targets]

    def explain(self, request: Request) -> Explanation:
        """Returns the model's plans for this request.

        A model with several segments is really run, because its later segments depend on the data.
        """
        segment = self.segment(*self._entry(request))
        if segment.pause is None:
            return Explanation(segment.program.plan)
        return Explanation(*self._finish(request)[0].plans.values())

    def body(self, graph: Graph) -> Stage:
        """Returns the stage of a loop's body.

        The cached stage keeps `graph` alive, so no other graph can take over its `id`.
        """
        return self._bodies.get_or_make(
            id(graph), lambda: _stage(graph, [*graph.inputs, *captured_by(graph)], None)
        )

    def segment(self, stage: Stage, request: Request) -> Segment:
        return self._cached(stage, request) or self._building.hold_once(self._build, stage, request)

    def _finish(self, request: Request) -> tuple[Run, Sequence[Port], list[Any]]:
        stage, request = self._entry(request)
        run = Run(self, request.stop)
        return run, stage.ports or (), run.finish(stage, request)

    def _entry(self, request: Request) -> tuple[Stage, Request]:
        """Returns the model's first stage, and `request` made ready for this device.

        Any feed that is on another device is replaced by a copy on the host.
        """
        if request.starts:
            request = self._on_own_device(request)
        if self._has_float64:
            # Only check that float64 feeds fit in float32. The upload does the rounding.
            for port, feed in zip(self.model.inputs, request.feeds):
                rounded(port, feed)
        wanted = request.wanted
        return self._entries.get_or_make(wanted, lambda: _Entry(self.model, wanted)), request

    def _on_own_device(self, request: Request) -> Request:
        def is_foreign(x: Feed) -> bool:
            return isinstance(x, OnDevice) and x.storage.device is not self.device

        if any(map(is_foreign, request.targets or ())):
            raise DeviceMismatchError(
                f"An output is bound to a value that is not on the session's device, {self.device}."
            )
        feeds: Sequence[Any] = request.feeds
        if not any(map(is_foreign, feeds)):
            return request
        return request.with_feeds([x.numpy() if is_foreign(x) else x for x in feeds])

    def _cache_for(self, stage: Stage) -> BoundedCache[Segment]:
        return self._first if isinstance(stage, _Entry) else self._later

    def _cached(self, stage: Stage, request: Request) -> Segment | None:
        cache = self._cache_for(stage)
        built = cache.get((stage, request.key))
        if built and built.admits(request):
            return built
        built = cache.get(_key_with_values(stage, request)) if stage.deciding else None
        return built if built and built.admits(request) else None

    def _build(self, stage: Stage, request: Request) -> Segment:
        if built := self._cached(stage, request):
            return built
        if isinstance(stage, _Entry):
            for port, feed in zip(self.model.inputs, request.feeds):
                check_feed(port, feed)
        self._weights = self._weights or Weights(self.device)
        fresh, cache = Segment(stage, request, self._weights), self._cache_for(stage)
        stage.deciding += tuple(fresh.deciding.difference(stage.deciding))
        key = _key_with_values(stage, request) if fresh.deciding else (stage, request.key)
        cache.discard(key)
        return cache.get_or_make(key, lambda: fresh)


class _Entry(Stage):
    """The stage for a whole model, without the steps that the wanted outputs do not need."""

    def __init__(self, model: Model, wanted: Sequence[str]) -> None:
        ports = [model.outputs[position] for position in output_positions(model.outputs, wanted)]
        graph = replace(model.graph, outputs=tuple(port.name for port in ports))
        drop_unused(graph)
        super().__init__(_stage(graph, graph.inputs, ports).start, ports)


def _stage(graph: Graph, names: Sequence[str], ports: Sequence[Port] | None) -> Stage:
    def start(feeds: list[AnyValue]) -> tuple[list[Frame], Answers]:
        scope = {**dict(zip(names, feeds)), **graph.constants}
        return [Frame(graph.steps, graph.outputs, scope)], {}

    return Stage(start, ports)


def _key_with_values(stage: Stage, request: Request) -> Hashable:
    """Returns a cache key that also holds the values of the feeds that decide a shape or branch.

    If such a feed is on the device in this request, its values are left out.
    """
    feeds = [
        request.feeds[position] for position in stage.deciding if position < len(request.feeds)
    ]
    return stage, request.key, *[isinstance(x, np.ndarray) and x.tobytes() for x in feeds]


def _as_declared(port: Port, result: Any) -> Any:
    if port.dtype is not FLOAT64 or result is None:
        return result
    return [x.astype(FLOAT64) for x in result] if port.is_sequence else result.astype(FLOAT64)
