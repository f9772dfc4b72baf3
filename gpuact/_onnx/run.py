"""Executes one run of a model: launches its segments in order, and does the host's work between.

A segment is a compiled part of the model. It ends at a pause, where the host must read a value back
or drive a loop (see pauses.py). Most models are a single segment.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gpuact._core.dtypes import Array
from gpuact._core.errors import GpuactError
from gpuact._core.interrupts import raise_if_interrupted, remembering_interrupts
from gpuact._engine.plan import Plan
from gpuact._graph.steps.graph import Graph
from gpuact._onnx.build import at_step
from gpuact._onnx.errors import StoppedError
from gpuact._onnx.feeds import Feed, OnDevice
from gpuact._onnx.knowledge import IndexCheck, raise_if_flagged
from gpuact._onnx.pauses import Paused
from gpuact._onnx.request import Request
from gpuact._onnx.segment import Pause, Segment, Stage, symbolic_results
from gpuact._onnx.values import AnyValue
from gpuact._runtime.device import Device
from gpuact._runtime.index_report import download_checked
from gpuact._runtime.round_trip import round_trip
from gpuact._runtime.storage import upload

if TYPE_CHECKING:
    from gpuact._onnx.executable import Executables

# A bounds check on the device reports a bad index by setting a flag. Flags wait for the next
# readback, so that a loop need not stall at every iteration. This many waiting flags force one.
_MAX_WAITING_FLAGS = 1024


class Run:
    def __init__(self, executables: Executables, stop: Callable[[], bool] | None) -> None:
        # The plans of the segments that have run, for `explain`.
        self.plans: dict[int, Plan] = {}
        self._executables, self._stop = executables, stop
        self._flags: list[OnDevice] = []
        self._checks: list[IndexCheck] = []

    @property
    def device(self) -> Device:
        return self._executables.device

    def finish(self, stage: Stage, request: Request) -> list[Any]:
        """Runs the stage's segments one after another, and returns the results of the last."""
        while True:
            segment = self._executables.segment(stage, request)
            results = self._results(segment, request)
            if (pause := segment.pause) is None:
                return results
            stage, request = pause.rest, request.with_feeds(self._after(pause, results))

    def body(self, graph: Graph, feeds: Sequence[Feed]) -> list[Feed]:
        """Runs a loop's body once. `feeds` are its inputs, then the outer values that it reads."""
        raise_if_interrupted()
        if self._stop and self._stop():
            raise StoppedError("the run was stopped, as its RunOptions' terminate flag is set.")
        return self.finish(self._executables.body(graph), Request((), feeds))

    def forms(self, graph: Graph, feeds: Sequence[Feed]) -> Sequence[AnyValue]:
        """Returns a loop body's results as symbolic values, for their shapes and types.

        The body is not run. The result is empty if building it pauses or fails.
        """
        try:
            return symbolic_results(self._executables.body(graph), Request((), feeds))
        except (Paused, GpuactError):
            return ()

    def write(self, target: OnDevice, source: Feed) -> None:
        self.finish(self._executables.copying, Request((), [source], [target]))

    def read(self, feeds: Sequence[Any]) -> list[Array]:
        """Returns `feeds` as arrays, in at most one readback, which also checks waiting flags."""
        there = [x.copyable() for x in feeds if isinstance(x, OnDevice)]
        arrays = iter(self._download(there) if there else ())
        return [next(arrays) if isinstance(x, OnDevice) else x for x in feeds]

    def settle(self) -> None:
        """Reads back the waiting flags, and raises if an index was out of range."""
        if self._flags:
            self._download([])

    def _download(self, tensors: list[OnDevice]) -> list[Array]:
        flags, checks, self._flags, self._checks = self._flags, self._checks, [], []
        arrays = download_checked(self.device, [*tensors, *flags])
        raise_if_flagged(checks, arrays[len(tensors) :])
        return arrays[: len(tensors)]

    def _results(self, segment: Segment, request: Request) -> list[Any]:
        self.plans[id(segment)] = segment.program.plan
        uploads = segment.uploads(request, self._executables.draws)
        if segment.is_for_host:
            self.settle()
            arrays = round_trip(self.device, uploads, lambda fed: segment.record(request, fed))
            raise_if_flagged(segment.checks, arrays[len(arrays) - len(segment.checks) :])
            return segment.results(request, arrays)
        handles = segment.record(request, [upload(*each, self.device) for each in uploads])
        outputs = [OnDevice(*handle) for handle in handles]
        self._flags += outputs[len(outputs) - len(segment.checks) :]
        self._checks += segment.checks
        if len(self._flags) >= _MAX_WAITING_FLAGS:
            self.settle()
        return segment.results(request, outputs)

    def _after(self, pause: Pause, results: list[Any]) -> list[Feed]:
        """Does the host's work at a pause, and returns the feeds of the next segment."""
        if pause.work is None:
            for position, array in zip(pause.read, self.read([results[n] for n in pause.read])):
                results[position] = array
            return results
        try:
            with remembering_interrupts():
                return [*results[: pause.carried], *pause.work(self, *results[pause.carried :])]
        except GpuactError as error:
            raise at_step(pause.step, error) from None
