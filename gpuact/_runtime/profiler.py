"""Times each dispatch and each transfer on the device's own clock, with timestamp queries.

The host's copies to and from mapped buffers count as transfers too, and are timed on the host's
clock. `_api/profile.py` presents the results.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import wgpu

from gpuact._core.errors import DeviceError
from gpuact._core.sources import Sources
from gpuact._runtime import native
from gpuact._runtime.commands import Encoder, Run, Stretch, Transfer, Work
from gpuact._runtime.device import Device
from gpuact._runtime.pool import DOWNLOAD, Block
from gpuact._runtime.stream import Stream

DISPATCH, TRANSFER = "dispatch", "transfer"
# A "step" is the unit that is timed: a dispatch or a transfer. Each step needs two timestamps, and
# a query set holds at most 4,096.
_STEPS_IN_A_SET = 2048
# While profiling, each dispatch has its own compute pass. The stream checks its limit on passes
# only between stretches (lists of dispatches that it records together). So we split each stretch
# into pieces of at most this many dispatches, which bounds how far a submit can exceed the limit.
_MAX_STRETCH = 100
_RESOLVED: int = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC


class Event(NamedTuple):
    """One dispatch or transfer. `start` is in seconds since the first event began."""

    label: str
    # DISPATCH or TRANSFER.
    kind: str
    start: float
    seconds: float
    sources: Sources = ()


@dataclass
class Timings:
    """What `profiling` measured. It is filled in when the `with` block ends."""

    # The events, in the order in which they ran.
    events: list[Event] = field(default_factory=list)
    # How many events had timestamps that were zero or ran backwards. They count as 0 seconds.
    untimed: int = 0


class _TimingEncoder(Encoder):
    """An encoder that writes a timestamp before and after each step.

    A timestamp can only be written at the start or the end of a compute pass. So each dispatch gets
    its own pass, and each transfer gets an empty pass on either side.
    """

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.wgpu, stream.capabilities.binding_bytes)
        self._pool = stream.pool
        # The host's time when the first work was encoded. The device's first timestamp is taken to
        # be this moment, which roughly aligns the two clocks.
        self.began: float | None = None
        # For each query set: its events, whose times are still 0, and the buffer that will receive
        # the timestamps.
        self.sets: list[tuple[list[Event], Block]] = []

    def passes_in(self, work: Work) -> int:
        return work.dispatches + 2 * sum(isinstance(x, Transfer) for x in work.commands)

    def pieces(self, stretches: Sequence[Stretch]) -> Sequence[Stretch]:
        return [
            stretch._replace(
                dispatches=stretch.dispatches[first : first + _MAX_STRETCH],
                cost=0 if first else stretch.cost,
            )
            for stretch in stretches
            for first in range(0, len(stretch.dispatches), _MAX_STRETCH)
        ]

    def record(self, encoder: Any, commands: Sequence[Run | Transfer], stamps: Any = None) -> None:
        steps = self._steps(commands)
        for first in range(0, len(steps), _STEPS_IN_A_SET):
            some = steps[first : first + _STEPS_IN_A_SET]
            queries = self._device.create_query_set(type="timestamp", count=2 * len(some))
            events = [self._time(encoder, step, queries, 2 * i) for i, step in enumerate(some)]
            times = self._pool.create(16 * len(some), _RESOLVED)
            encoder.resolve_query_set(queries, 0, 2 * len(some), times.buffer, 0)
            self.sets.append((events, times))
        self.began = self.began or time.perf_counter()

    def _steps(self, commands: Sequence[Run | Transfer]) -> list[list[Run | Transfer]]:
        return _steps(commands)

    def _time(self, encoder: Any, step: list[Run | Transfer], queries: Any, at: int) -> Event:
        """Records one step between two timestamps, which go to `queries` at `at` and `at + 1`."""
        begin = {"query_set": queries, "beginning_of_pass_write_index": at}
        end = {"query_set": queries, "end_of_pass_write_index": at + 1}
        if isinstance(step[0], Run):
            super().record(encoder, step, begin | end)
            first = step[0].dispatches[0]
            return Event(first.label, DISPATCH, 0, 0, first.sources)
        encoder.begin_compute_pass(timestamp_writes=begin).end()
        super().record(encoder, step)
        encoder.begin_compute_pass(timestamp_writes=end).end()
        return Event("readback" if _is_readback(step[0]) else "upload", TRANSFER, 0, 0)


class _StretchTimingEncoder(_TimingEncoder):
    """Times each stretch as one step, so its dispatches share a pass, as they do in normal use."""

    def passes_in(self, work: Work) -> int:
        return 2 * len(work.commands)

    def pieces(self, stretches: Sequence[Stretch]) -> Sequence[Stretch]:
        return stretches

    def _steps(self, commands: Sequence[Run | Transfer]) -> list[list[Run | Transfer]]:
        return [[command] for command in commands]


def _is_readback(command: Run | Transfer) -> bool:
    return isinstance(command, Transfer) and command.target.usage == DOWNLOAD


def _steps(commands: Sequence[Run | Transfer]) -> list[list[Run | Transfer]]:
    """Splits commands into steps: a dispatch, an upload, or all the copies of a readback."""
    steps: list[list[Run | Transfer]] = []
    for command in commands:
        if isinstance(command, Run):
            steps += [[command._replace(dispatches=(each,))] for each in command.dispatches]
        elif steps and _is_readback(steps[-1][0]):
            steps[-1].append(command)
        else:
            steps.append([command])
    return steps


def _timed(events: list[Event], block: Block, use: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wraps `use`, which copies to or from the mapped `block`, to log each call in `events`."""
    way = "upload" if block.usage & wgpu.BufferUsage.MAP_WRITE else "readback"

    def use_and_time(mapped: Any) -> Any:
        start, result = time.perf_counter(), use(mapped)
        events.append(Event(f"{way} by the host", TRANSFER, start, time.perf_counter() - start))
        return result

    return use_and_time


def _timestamps(stream: Stream, times: Block) -> list[int]:
    return stream.read([(times, 0, times.size)], lambda m: list(np.frombuffer(m, "u8").tolist()))


def _device_events(stream: Stream, encoder: _TimingEncoder, timings: Timings) -> Iterator[Event]:
    """Reads the timestamps back, and yields the events with their starts on the host's clock."""
    tick, origin, latest = native.seconds_per_tick(stream.wgpu), 0, 0
    for events, times in encoder.sets:
        ticks = _timestamps(stream, times)
        # An upper bound on the elapsed ticks, used to reject garbage timestamps. The device cannot
        # have worked for longer than the host has waited, and no device's clock runs at more than
        # 10 GHz.
        longest = (time.perf_counter() - (encoder.began or 0)) * 1e10
        for event, begin, end in zip(events, ticks[::2], ticks[1::2]):
            # Metal gives zeros for an empty pass, and some versions of macOS for any pass.
            if begin and latest <= begin <= end <= (origin or begin) + longest:
                origin, latest = origin or begin, begin
            else:
                timings.untimed += 1
                begin = end = latest
            start = (encoder.began or 0) + (begin - origin) * tick
            yield event._replace(start=start, seconds=(end - begin) * tick)


@contextmanager
def profiling(device: Device, each_dispatch: bool = True) -> Iterator[Timings]:
    """Times all the work that any thread records on `device` inside the `with` block.

    If `each_dispatch` is false, there is one event for each stretch of dispatches instead. That
    disturbs the work less, so the tuner uses it.
    """
    stream = device._stream
    if "timestamp-query" not in stream.wgpu.features:
        raise DeviceError(
            f"{device} has no timestamp queries, which profiling needs. Pick another adapter with "
            'GPUACT_ADAPTER, or open your own device with required_features=["timestamp-query"].'
        )
    if isinstance(stream.queue.encoder, _TimingEncoder):
        raise DeviceError(f"{device} is already being profiled. End that profile first.")
    timings = Timings()
    encoder = (_TimingEncoder if each_dispatch else _StretchTimingEncoder)(stream)
    events: list[Event] = []
    stream.queue.watch = partial(_timed, events)
    try:
        with stream.encoding_with(encoder):
            yield timings
    finally:
        stream.queue.watch = None
    events = sorted([*events, *_device_events(stream, encoder, timings)], key=attrgetter("start"))
    timings.events += [event._replace(start=event.start - events[0].start) for event in events]
