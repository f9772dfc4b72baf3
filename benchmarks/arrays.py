"""How the time of a sort, a cumulative sum and a top-k grows with the size of the tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gpuact as ga
from benchmarks.timing import Target, in_ms, one_turn, take_turns

_SIZES = {"large": 1_000_000, "small": 100_000}
_K = 100
_ROUNDS = 15


def _growth(
    name: str, ours: Callable[[ga.Tensor], ga.Tensor], in_numpy: Callable[[Any], Any], atol: float
) -> Target:
    def run(x: ga.Tensor) -> None:
        ours(x)
        ga.synchronize()

    timers = {}
    for label, size in _SIZES.items():
        data = np.random.default_rng(0).standard_normal(size, np.float32)
        x = ga.tensor(data)
        np.testing.assert_allclose(ours(x).numpy(), in_numpy(np.float64(data)), 0, atol)
        timers[label] = partial(one_turn, partial(run, x))
    large, small = take_turns(timers, _ROUNDS).values()
    return Target(f"{name} of 1M, over 100k", large / small, 15, True, in_ms(large, small), large)


MEASURES = (
    partial(_growth, "Sort", ga.sort, np.sort, 0),
    # The sums reach about 1,000, where adjacent float32 values are about 0.0001 apart.
    partial(_growth, "Cumulative sum", ga.cumulative_sum, np.cumsum, 0.01),
    partial(_growth, f"Top {_K}", lambda x: ga.topk(x, _K)[0], lambda x: -np.sort(-x)[:_K], 0),
)
