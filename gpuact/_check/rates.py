"""Measures the copy and matmul throughput of the default kernels, for `gpuact report`.

Each measurement tries larger and larger sizes, until one takes long enough to time.
"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gpuact._check.samples import Sample, product, quantised_product
from gpuact._core.dtypes import FLOAT16, FLOAT32, DType
from gpuact._engine.race import RepeatingTimer
from gpuact._engine.replay import Replay
from gpuact._ops.node import copy
from gpuact._runtime.device import Device
from gpuact._runtime.stopwatch import Stopwatch

# Stop at the first size that takes this long. The next would take four or eight times as long.
_LONG_SECONDS = 0.05
_ROUNDS = 5
# At the last size, the largest buffers are 128 MiB. Every adapter can bind that much, and few have
# a cache large enough to hold it.
SIDES = (256, 512, 1024, 2048, 4096)


class Work(NamedTuple):
    size: str
    sample: Sample
    # The number of bytes moved, or of floating-point operations, depending on `unit`.
    amount: float
    unit: str


def _copy(side: int) -> Work:
    count = 2 * side * side
    return Work(f"{4 * count:,} bytes", Sample(copy, [(count,)]), 8 * count, "GB/s")


def _matmul(dtype: DType, side: int) -> Work:
    return Work(
        f"{side} x {side} x {side}", product(side, side, side, dtype), 2 * side**3, "GFLOP/s"
    )


def _token(bits: int, depth: int) -> Work:
    """One row times a quantized weight, as when a language model generates a token.

    The bytes counted are the weight's codes, and one float32 scale for every 32 codes.
    """
    columns = 8 * depth
    sample = quantised_product(1, depth, columns, bits)
    return Work(f"1 x {depth} x {columns}", sample, depth * columns * (bits + 1) / 8, "GB/s")


def _prompt(side: int) -> Work:
    sample = quantised_product(128, side, side, 4)
    return Work(f"128 x {side} x {side}", sample, 2 * 128 * side**2, "GFLOP/s")


RATES: dict[str, Callable[[int], Work]] = {
    "copy": _copy,
    "matmul, float32": partial(_matmul, FLOAT32),
    "matmul, float16": partial(_matmul, FLOAT16),
    "4-bit weights, a token": partial(_token, 4),
    "8-bit weights, a token": partial(_token, 8),
    "4-bit weights, a prompt": _prompt,
}


def measure(name: str, device: Device, stopwatch: Stopwatch) -> dict[str, Any]:
    for side in SIDES:
        size, sample, amount, unit = RATES[name](side)
        seconds = _seconds(sample, device, stopwatch)
        if seconds >= _LONG_SECONDS:
            break
    return {"size": size, "seconds": seconds, "rate": amount / seconds / 1e9, "unit": unit}


def _seconds(sample: Sample, device: Device, stopwatch: Stopwatch) -> float:
    call = sample.call(device)
    replay, seconds = Replay(device, call), 0.0
    for index, launches in enumerate(call.program.plan.launches):
        timer = RepeatingTimer(replay.trial(index), launches, stopwatch)
        # The first run of a kernel may compile it.
        timer()
        seconds += statistics.median(timer() for _ in range(_ROUNDS))
    return seconds
