"""The sweep over all 2^32 float32 inputs, for `gpuact check --exhaustive`.

The device computes the function at every input, and every result is compared. The slow part would
be the float64 reference, so it is interpolated where possible. Over most runs of consecutive
floats, the reference is a straight line to within 2^-12 ULP. If all of a run's results are close
enough to that line, the run cannot contain a new worst error. Only the other runs need the full
reference.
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
# The order in which to visit the 1,024 blocks. An odd stride visits each once, and mixes cheap
# blocks with costly ones, so that the progress bar moves steadily.
BLOCKS = tuple(397 * turn % 1024 for turn in range(1024))

# The floats in a run have the same exponent, so they are evenly spaced. A run is also small enough
# to fit in the CPU's cache.
_RUN_SIZE = 1 << 16
_STEPS = np.arange(_RUN_SIZE, dtype=np.float64)
_PROBES = np.linspace(0, _RUN_SIZE - 1, 33).astype(np.intp)
# The reference counts as straight if its probes are this close to a line, relative to their size.
_STRAIGHT = 2.0**-36


def block_inputs(block: int) -> Array:
    return (np.arange(BLOCK_SIZE, dtype=np.uint32) + np.uint32(block * BLOCK_SIZE)).view(np.float32)


def sweep_blocks(
    acts: Mapping[Checked, Any], blocks: Iterable[int] = BLOCKS
) -> dict[Checked, Worst]:
    """Returns each function's worst error over the given blocks of inputs."""
    worst = dict.fromkeys(acts, Worst())
    for block in blocks:
        x = block_inputs(block)
        on_device = ga.tensor(x)
        for case, act in acts.items():
            worst[case] = judge_block(case, x, act(on_device).numpy(), worst[case])
    return worst


def judge_block(case: Case | FunctionCase, x: Array, got: Array, worst: Worst) -> Worst:
    """Returns `worst`, updated with the results `got` for one block of consecutive floats."""
    if isinstance(case, FunctionCase) and case.is_exact:
        # Exact functions such as `floor` have steps, so no line fits them. Their reference is cheap
        # to compute in full.
        with np.errstate(all="ignore"):
            is_right = np.array_equal(got, case.truth(x), equal_nan=True)
        return worst if is_right else worst.merged(EXACT.worst(x, got, case.value))
    runs, results = x.reshape(-1, _RUN_SIZE), got.reshape(-1, _RUN_SIZE)
    scratch = np.empty(_RUN_SIZE)
    with np.errstate(all="ignore"):
        for run, result, probes in zip(runs, results, case.value(runs[:, _PROBES])):
            # A run can be skipped if its errors are below the worst so far. Until some input has
            # failed, they must be below the guarantee's bound too.
            record = min(worst.error, FLOAT32.bound) if worst.passed else worst.error
            if not _is_within(record, result, probes, scratch):
                worst = worst.merged(FLOAT32.worst(run, result, case.value, case.scales_x))
    return worst


def _is_within(ulp: float, got: Array, probes: Array, scratch: Array) -> bool:
    """Whether every result in a run is within `ulp` of the reference, judging by `probes`.

    `probes` holds the reference at a few evenly spaced inputs, and the reference is assumed to be
    smooth between them. False means only that the run needs the full reference.
    """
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
