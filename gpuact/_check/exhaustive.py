"""The sweep over all 2^32 float32 inputs.

Every input goes through the device and every result is compared. What is saved is the float64
reference: over most runs of neighbouring floats it is a straight line to 2^-12 ULP, and a run
whose results are all near enough to that line cannot hold a new worst case.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

import gpuact as ga
from gpuact._check.cases import Case
from gpuact._check.functions import FunctionCase
from gpuact._check.guarantee import EXACT, FLOAT32, FLOOR, Worst
from gpuact._core.dtypes import Array

Checked = TypeVar("Checked", bound=Case | FunctionCase)

BLOCK_SIZE = 1 << 22
# Every block once. The odd stride mixes cheap and costly ones, so progress is steady.
BLOCKS = tuple(397 * turn % 1024 for turn in range(1024))

# A run shares one exponent, so its inputs are evenly spaced, and it fits in the CPU's cache.
_RUN_SIZE = 1 << 16
_STEPS = np.arange(_RUN_SIZE, dtype=np.float64)
_PROBES = np.linspace(0, _RUN_SIZE - 1, 33).astype(np.intp)
_STRAIGHT = 2.0**-36


def block_inputs(block: int) -> Array:
    return (np.arange(BLOCK_SIZE, dtype=np.uint32) + np.uint32(block * BLOCK_SIZE)).view(np.float32)


def sweep_blocks(
    acts: Mapping[Checked, Any], blocks: Iterable[int] = BLOCKS
) -> dict[Checked, Worst]:
    """The worst error of each function against its case's truth, over the given blocks."""
    worst = dict.fromkeys(acts, Worst())
    for block in blocks:
        x = block_inputs(block)
        on_device = ga.tensor(x)
        for case, act in acts.items():
            worst[case] = judge_block(case, x, act(on_device).numpy(), worst[case])
    return worst


def judge_block(case: Case | FunctionCase, x: Array, got: Array, worst: Worst) -> Worst:
    """`worst`, updated with the results for one block of consecutive bit patterns."""
    if isinstance(case, FunctionCase) and case.is_exact:
        # A step lies on no line, and its truth is cheap.
        with np.errstate(all="ignore"):
            is_right = np.array_equal(got, case.truth(x), equal_nan=True)
        return worst if is_right else worst.merged(EXACT.worst(x, got, case.value))
    runs, results = x.reshape(-1, _RUN_SIZE), got.reshape(-1, _RUN_SIZE)
    scratch = np.empty(_RUN_SIZE)
    with np.errstate(all="ignore"):
        for run, result, probes in zip(runs, results, case.value(runs[:, _PROBES])):
            # Until a fault is found, the bound matters as well as the record.
            record = min(worst.error, FLOAT32.bound) if worst.passed else worst.error
            if not _is_within(record, result, probes, scratch):
                worst = worst.merged(FLOAT32.worst(run, result, case.value, case.scales_x))
    return worst


def _is_within(ulp: float, got: Array, probes: Array, scratch: Array) -> bool:
    """Whether the truth at the probes is enough to show that no result is over `ulp` off."""
    if np.isnan(probes).all():
        return bool(np.isnan(got).all())
    sizes = np.abs(probes)
    smallest, largest = sizes.min(), sizes.max()
    if largest <= FLOOR / 2:
        return bool(got.min() >= -FLOOR / 2 and got.max() <= FLOOR / 2)
    if smallest >= FLOAT32.overflow:
        return bool((got == np.float32(probes[0])).all())

    start, step = probes[0], (probes[-1] - probes[0]) / (_RUN_SIZE - 1)
    straight = np.abs(start + step * _PROBES - probes).max() <= _STRAIGHT * smallest
    if not (straight and start * probes[-1] > 0):
        return False
    if step == 0:
        gaps = got
    else:
        gaps = np.subtract(got, np.multiply(_STEPS, step, out=scratch), out=scratch)
    allowed = ulp * FLOAT32.unit(sizes).min()
    return bool(float(gaps.max()) - start <= allowed and start - float(gaps.min()) <= allowed)
