"""Times each dispatch and each transfer on the device's own clock, with timestamp queries.

The host's copies to and from mapped buffers are transfers too, and its own clock times those.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import wgpu

from gpuact._core.errors import DeviceError
from gpuact._runtime import native
from gpuact._runtime.commands import Encoder, Run, Transfer
from gpuact._runtime.device import Device
from gpuact._runtime.pool import DOWNLOAD, Block
from gpuact._runtime.stream import Stream

DISPATCH, TRANSFER = "dispatch", "transfer"
# WebGPU's largest query set holds 4,096 timestamps, and a step takes two.
_STEPS_IN_A_SET = 2048
_RESOLVED: int = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC


class Event(NamedTuple):
    """`kind` is "dispatch" or "transfer". `start` is in seconds since the first event began."""

    label: str
    kind: str
    start: float
    seconds: float


class Profile:
    """`events` is filled, in the order in which they ran, when the `with` block ends."""

    def __init__(self, device: Device) -> None:
        self.events: list[Event] = []
        self._device = str(device)

    def table(self) -> str:
        """The time under each label, longest first, with the transfers apart."""
        rows = []
        for kind in (DISPATCH, TRANSFER):
            times = defaultdict(list)
            for event in self.events:
                if event.kind == kind:
                    times[event.label].append(event.seconds)
            every = [seconds for each in times.values() for seconds in each]
            ranked = sorted(times.items(), key=lambda item: -sum(item[1]))
            rows += ["", f"{'total ms':>10} {'share':>6} {'count':>6} {'mean ms':>10}  {kind}"]
            rows += [
                f"{sum(each) * 1e3:10.3f} {sum(each) / (sum(every) or 1):6.1%} {len(each):6} "
                f"{sum(each) * 1e3 / max(len(each), 1):10.3f}  {label}"
                for label, each in [*ranked, ("all", every)]
            ]
        return "\n".join([f"Time on {self._device}", *rows])

    def chrome_trace(self) -> dict[str, Any]:
        """Save it as JSON for Perfetto or chrome://tracing. Each kind of event has a track."""
        tracks = {DISPATCH: 1, TRANSFER: 2}
        names = [
            {"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": kind}}
            for kind, track in tracks.items()
        ]
        spans = [
            {"name": label, "cat": kind, "ph": "X", "pid": 1, "tid": tracks[kind]}
            | {"ts": start * 1e6, "dur": seconds * 1e6}
            for label, kind, start, seconds in self.events
        ]
        return {"traceEvents": names + spans, "otherData": {"device": self._device}}


class _TimingEncoder(Encoder):
    """A timestamp can only be written at either end of a pass, so each step gets its own."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.wgpu, stream.capabilities.binding_bytes)
        self._pool = stream.pool
        # The host's time when it first handed over work, which lines up the two clocks roughly.
        self.began: float | None = None
        # For each query set: its steps' labels and kinds, and the buffer that their times go to.
        self.sets: list[tuple[list[tuple[str, str]], Block]] = []

    def record(self, encoder: Any, commands: Sequence[Run | Transfer], stamps: Any = None) -> None:
        steps = [step for command in commands for step in _steps(command)]
        for first in range(0, len(steps), _STEPS_IN_A_SET):
            some = steps[first : first + _STEPS_IN_A_SET]
            queries = self._device.create_query_set(type="timestamp", count=2 * len(some))
            names = [self._time(encoder, step, queries, 2 * i) for i, step in enumerate(some)]
            times = self._pool.create(16 * len(some), _RESOLVED)
            encoder.resolve_query_set(queries, 0, 2 * len(some), times.buffer, 0)
            self.sets.append((names, times))
        self.began = self.began or time.perf_counter()

    def _time(self, encoder: Any, step: Run | Transfer, queries: Any, at: int) -> tuple[str, str]:
        begin = {"query_set": queries, "beginning_of_pass_write_index": at}
        end = {"query_set": queries, "end_of_pass_write_index": at + 1}
        if isinstance(step, Run):
            super().record(encoder, [step], begin | end)
            return step.dispatches[0].label, DISPATCH
        encoder.begin_compute_pass(timestamp_writes=begin).end()
        super().record(encoder, [step])
        encoder.begin_compute_pass(timestamp_writes=end).end()
        return "readback" if step.target.usage == DOWNLOAD else "upload", TRANSFER


def _steps(command: Run | Transfer) -> list[Run | Transfer]:
    if isinstance(command, Transfer):
        return [command]
    return [command._replace(dispatches=(dispatch,)) for dispatch in command.dispatches]


def _timed(events: list[Event], block: Block, use: Callable[[Any], Any]) -> Callable[[Any], Any]:
    way = "upload" if block.usage & wgpu.BufferUsage.MAP_WRITE else "readback"

    def use_and_time(mapped: Any) -> Any:
        start, result = time.perf_counter(), use(mapped)
        events.append(Event(f"{way} by the host", TRANSFER, start, time.perf_counter() - start))
        return result

    return use_and_time


def _device_events(stream: Stream, timing: _TimingEncoder) -> Iterator[Event]:
    """With their starts on the host's clock."""
    tick, origin = native.seconds_per_tick(stream.wgpu), None
    for names, times in timing.sets:
        ticks = stream.read([(times, 0, times.size)], lambda m: np.frombuffer(m, "u8").tolist())
        for (label, kind), begin, end in zip(names, ticks[::2], ticks[1::2]):
            # Work that was encoded but never submitted leaves zeros.
            if begin or end:
                origin = begin if origin is None else origin
                start = (timing.began or 0) + (begin - origin) * tick
                yield Event(label, kind, start, max(end - begin, 0) * tick)


@contextmanager
def profiling(device: Device) -> Iterator[Profile]:
    """Time all that any thread records on `device` inside the block."""
    stream = device._stream
    if "timestamp-query" not in stream.wgpu.features:
        raise DeviceError(
            f"{device} has no timestamp queries, which profiling needs. Pick another adapter with "
            'GPUACT_ADAPTER, or open your own device with required_features=["timestamp-query"].'
        )
    if isinstance(stream.queue.encoder, _TimingEncoder):
        raise DeviceError(f"{device} is already being profiled. End that profile first.")
    profile, timing = Profile(device), _TimingEncoder(stream)
    events: list[Event] = []
    stream.queue.watch = partial(_timed, events)
    try:
        with stream.encoding_with(timing):
            yield profile
    finally:
        stream.queue.watch = None
    events = sorted([*events, *_device_events(stream, timing)], key=attrgetter("start"))
    profile.events += [event._replace(start=event.start - events[0].start) for event in events]
