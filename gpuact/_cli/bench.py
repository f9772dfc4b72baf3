"""`gpuact bench`: measures this adapter's speed, with nothing else to install."""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import gpuact as ga
from gpuact._cli.arguments import whole_number
from gpuact._cli.steps import parse_step
from gpuact._core.errors import ParameterError
from gpuact._ops.catalogue import CATALOGUE
from gpuact._ops.function import REQUIRED

_CHAIN = ("leaky_relu", "elu", "tanh", "gelu", "hardswish", "softplus", "sigmoid", "relu")
_ROUNDS = 7
_DISPATCHES = 200
_RACE_SIZES = tuple(4**power for power in range(5, 13))

_Work = dict[str, Callable[["ga.Tensor"], "ga.Tensor"]]


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "bench",
        help="measure this adapter's speed",
        description="Measure three things: each activation's speed beside a plain copy's, the "
        "cost of a dispatch, and the array size from which the adapter is faster than NumPy.",
        epilog="example: gpuact bench relu gelu --dtype float16",
    )
    parser.add_argument(
        "names",
        nargs="*",
        help='activations to measure, or "chain" for eight fused together (default: all)',
    )
    parser.add_argument(
        "--size",
        type=whole_number,
        help=f"how many values (default: {2**25}, or {2**22} on a software adapter)",
    )
    parser.add_argument("--dtype", choices=("float32", "float16"), default="float32")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.set_defaults(run=run)


def _seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    with ga.batch():
        for _ in range(repeats):
            work()
    ga.synchronize()
    return (time.perf_counter() - start) / repeats


def _race(first: Callable[[], object], second: Callable[[], object]) -> tuple[float, float]:
    """The median seconds for a call of each function.

    They are timed in turns, so that both see the same load on the machine. A quick function is
    repeated within each timing, so that the wait for the device is a small part of it.
    """
    _seconds(first), _seconds(second)
    repeats = min(max(round(0.01 / max(_seconds(first), _seconds(second))), 1), 100)
    turns = [(_seconds(first, repeats), _seconds(second, repeats)) for _ in range(_ROUNDS)]
    return statistics.median(a for a, _ in turns), statistics.median(b for _, b in turns)


def _descriptor(name: str) -> ga.Activation:
    """Returns the activation, with 0.5 for each parameter that has no default."""
    defaults = CATALOGUE[name].defaults
    return ga.activation(name, **{key: 0.5 for key in defaults if defaults[key] is REQUIRED})


def _chain(x: ga.Tensor) -> ga.Tensor:
    for name in _CHAIN:
        x = ga.activation(name)(x)
    return x


def work_named(names: list[str]) -> _Work:
    work: _Work = {"copy": ga.Tensor.clone}
    for name in names or [*CATALOGUE, "chain"]:
        if name == "chain":
            work["chain of eight"] = ga.compile(_chain)
        else:
            work[name] = _descriptor(name) if name in CATALOGUE else parse_step(name)
    return work


def bandwidths(work: _Work, size: int, dtype: str) -> Iterator[dict[str, Any]]:
    x = ga.tensor(np.random.default_rng(0).standard_normal(size, np.float32), dtype)
    for name, function in work.items():
        taken, copying = _race(partial(function, x), x.clone)
        moved = 2 * size * x.dtype.itemsize
        yield {"name": name, "gb_per_second": moved / taken / 1e9, "of_copy": copying / taken}


def dispatch_seconds() -> float:
    x = ga.tensor(np.zeros(4, np.float32))
    return statistics.median(_seconds(partial(ga.relu, x), _DISPATCHES) for _ in range(_ROUNDS))


def _overtakes_numpy_from(largest: int, transfers: bool) -> int | None:
    """The smallest size from which our tanh beats NumPy's at every size tried, or None."""

    def round_trip(data: Any) -> object:
        return ga.tanh(data).numpy()

    found = None
    for size in reversed([size for size in _RACE_SIZES if size <= largest]):
        data = np.random.default_rng(0).standard_normal(size, np.float32)
        on_device = partial(round_trip, data) if transfers else partial(ga.tanh, ga.tensor(data))
        ours, theirs = _race(on_device, partial(np.tanh, data))
        if ours >= theirs:
            break
        found = size
    return found


def default_size(device: ga.Device) -> int:
    return 2**22 if device.is_software else 2**25


def run(args: argparse.Namespace) -> int:
    device = ga.default_device()
    size = default_size(device) if args.size is None else args.size
    if not _RACE_SIZES[0] <= size <= 2**28:
        raise ParameterError(f"--size is {size}. Use one from {_RACE_SIZES[0]} to {2**28}.")
    work = work_named(args.names)
    width = max(16, *map(len, work))

    def say(line: str) -> None:
        if not args.json:
            print(line, flush=True)

    say(f"{device}: {size:,} {args.dtype} values, read and written once.")
    say("Each row is timed in turns with a plain copy of the same data.\n")
    say(f"{'':{width}}{'GB/s':>8}{'of a copy':>11}")
    rows = []
    for row in bandwidths(work, size, args.dtype):
        rows.append(row)
        say(f"{row['name']:{width}}{row['gb_per_second']:8.1f}{row['of_copy']:11.0%}")
    dispatch = dispatch_seconds()
    say(f"\nA dispatch costs {dispatch * 1e6:.0f} microseconds, Python included.")
    largest = max(tried for tried in _RACE_SIZES if tried <= size)
    overtakes = {}
    for key, how in (("on_device", "on the device"), ("with_transfers", "sent there and back")):
        overtakes[key] = found = _overtakes_numpy_from(largest, key == "with_transfers")
        verdict = f"faster from {found:,}" if found else f"slower even at {largest:,}"
        say(f"Against NumPy's float32 tanh, with the data {how}: {verdict} values.")
    if args.json:
        report = {"adapter": str(device), "size": size, "dtype": args.dtype, "activations": rows}
        print(json.dumps(report | {"dispatch_seconds": dispatch, "overtakes_numpy": overtakes}))
    return 0
