"""`ga.profile()`: the time of each kernel, as a table and as a Chrome trace."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from gpuact._api.signature import public
from gpuact._core.errors import DTypeError, ParameterError
from gpuact._core.files import replacing
from gpuact._core.sources import Source, Sources, wrapped
from gpuact._runtime.device import Device, default_device
from gpuact._runtime.profiler import DISPATCH, TRANSFER, Event, Timings, profiling

_LAYERS_SHOWN = 5
_TRACKS = {DISPATCH: 1, TRANSFER: 2}
_COLUMNS = f"{'total ms':>10} {'share':>6} {'count':>6} {'mean ms':>10}  "


class KernelTime(NamedTuple):
    """One kernel: the ONNX nodes and the ops in it, and the total time of its dispatches."""

    nodes: tuple[str, ...]
    ops: str
    seconds: float
    dispatches: int


class _Row(NamedTuple):
    label: str
    sources: Sources
    times: list[float]


class Profile:
    """The times that `ga.profile()` measured. Print it for tables of its kernels and layers.

    The times are read from the device when the `with` block ends, so use it after the block.
    """

    def __init__(self, device: Device) -> None:
        self._device = f"{device}, with the {device._stream.capabilities.family} kernels"
        self._timings: Timings | None = None

    @property
    def kernels(self) -> list[KernelTime]:
        """The kernels, slowest first. Each has `nodes`, `ops`, `seconds` and `dispatches`."""
        return [
            KernelTime(tuple(source.name for source in sources), label, sum(times), len(times))
            for label, sources, times in _ranked(self._finished().events, DISPATCH)
        ]

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace: a JSON file that Perfetto shows as a timeline."""
        # Imported here, to keep `import gpuact` quick.
        import json

        if not isinstance(path, str | os.PathLike):
            raise DTypeError(f"save: give a path such as 'trace.json', not {type(path).__name__}.")
        timings = self._finished()
        tracks = [
            {"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": kind}}
            for kind, track in _TRACKS.items()
        ]
        about = {"device": self._device} | (
            {"warning": _warning(timings)} if timings.untimed else {}
        )
        trace = {"traceEvents": [*tracks, *map(_span, timings.events)], "otherData": about}
        with replacing(path) as file:
            file.write(json.dumps(trace).encode())

    def __str__(self) -> str:
        timings = self._timings
        if timings is None:
            return "This profile has no times yet. Print it after its `with` block has ended."
        lines = [f"Time on {self._device}"]
        if not timings.events:
            return f"{lines[0]}\n\nNothing ran. To profile another device, use ga.profile(device)."
        kernels = _ranked(timings.events, DISPATCH)
        lines += ["", *_table("kernel", kernels)]
        lines += ["", *_table("transfer", _ranked(timings.events, TRANSFER))]
        if timings.untimed:
            lines += ["", _warning(timings)]
        if any(row.sources for row in kernels):
            # This comes last, because a model's table of kernels is longer than a screen.
            lines += ["", *_slowest_layers(kernels)]
        return "\n".join(lines)

    __repr__ = __str__

    def _finished(self) -> Timings:
        if self._timings is None:
            raise ParameterError(
                "This profile has no times yet. Use it after its `with` block has ended."
            )
        return self._timings


@public
def profile(device: Device | None = None) -> AbstractContextManager[Profile]:
    """Times every kernel and transfer that runs inside a `with` block, on the device's own clock.

    Each kernel of an ONNX model is listed with the names of the model's nodes in it. Run the work
    once beforehand, as some drivers compile a kernel the first time that it runs.

        with ga.profile() as profile:
            session.run(None, feeds)
        print(profile)
        profile.save("trace.json")

    It measures `device`, or else the default device. The device must support timestamp queries.
    """
    if not isinstance(device, Device | None):
        raise DTypeError(f"profile: device must be one of gpuact.devices(), not {device!r}.")
    return _profiling(device or default_device())


@contextmanager
def _profiling(device: Device) -> Iterator[Profile]:
    result = Profile(device)
    with profiling(device) as timings:
        yield result
    result._timings = timings


def _ranked(events: Sequence[Event], kind: str) -> list[_Row]:
    """Adds up the events of one kind that have the same ops and nodes. The slowest is first."""
    times = defaultdict(list)
    for event in events:
        if event.kind == kind:
            times[event.label, event.sources].append(event.seconds)
    return sorted(
        (_Row(*key, each) for key, each in times.items()), key=lambda row: -sum(row.times)
    )


def _table(heading: str, rows: Sequence[_Row]) -> Iterator[str]:
    every = [seconds for row in rows for seconds in row.times]
    whole = sum(every) or 1
    yield _COLUMNS + heading
    for label, sources, times in [*rows, _Row("all", (), every)]:
        total = sum(times)
        mean = total / max(len(times), 1)
        lines = wrapped(sources)
        first, *others = [*lines[:-1], f"{lines[-1]}  [{label}]"] if lines else [label]
        yield f"{total * 1e3:10.3f} {total / whole:6.1%} {len(times):6} {mean * 1e3:10.3f}  {first}"
        yield from (" " * len(_COLUMNS) + line for line in others)


def _slowest_layers(kernels: Sequence[_Row]) -> Iterator[str]:
    """Lists the slowest layers. A kernel's time counts toward its main node, `sources[0]`.

    A layer may have several kernels, as an LSTM or a TopK does.
    """
    totals: defaultdict[Source, float] = defaultdict(float)
    for _, sources, times in kernels:
        if sources:
            totals[sources[0]] += sum(times)
    whole = sum(sum(row.times) for row in kernels) or 1
    yield f"{'total ms':>10} {'share':>6}  slowest layers, each with the nodes fused into it"
    for source, total in sorted(totals.items(), key=lambda item: -item[1])[:_LAYERS_SHOWN]:
        yield f"{total * 1e3:10.3f} {total / whole:6.1%}  {source}"


def _span(event: Event) -> dict[str, Any]:
    """One event in the format of a Chrome trace, whose times are in microseconds."""
    names = [source.name for source in event.sources]
    return {
        "name": f"{names[0]} [{event.label}]" if names else event.label,
        "cat": event.kind,
        "ph": "X",
        "pid": 1,
        "tid": _TRACKS[event.kind],
        "ts": event.start * 1e6,
        "dur": event.seconds * 1e6,
        "args": {"ops": event.label, "nodes": names} if names else {},
    }


def _warning(timings: Timings) -> str:
    return (
        f"{timings.untimed} kernels or transfers count as 0 ms, because the driver's timestamps "
        "for them were zero or ran backwards."
    )
