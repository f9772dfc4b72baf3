"""Times gpuact against bare wgpu-py, and compiled against eager code. Data stays on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpuact as ga
from benchmarks.bare import BareKernel
from benchmarks.timing import Target, compare, in_ms
from benchmarks.workloads import CHAIN


def _waited(work: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        work()
        ga.synchronize()

    return run


def _chained(x: ga.Tensor, names: tuple[str, ...]) -> ga.Tensor:
    for name in names:
        x = getattr(ga, name)(x)
    return x


def _normal(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _relu_against_a_copy() -> Target:
    data = _normal(2**22)
    x, bare = ga.tensor(data), BareKernel(ga.default_device().wgpu, "copy", data, 2**12)
    ours, theirs = compare(_waited(lambda: ga.relu(x)), bare.run, rounds=41)
    np.testing.assert_array_equal(ga.relu(x), np.maximum(bare.result(), 0))
    return Target(
        "relu on 4M, over a bare copy", ours / theirs, 1.2, True, in_ms(ours, theirs), ours
    )


def _small_ops_against_bare_dispatches() -> Target:
    data = _normal(1024)
    x, bare = ga.tensor(data), BareKernel(ga.default_device().wgpu, "relu", data, 1)
    names = ("relu",) * 64
    ours, theirs = compare(_waited(lambda: _chained(x, names)), lambda: bare.run(64), rounds=201)
    np.testing.assert_array_equal(_chained(x, names), bare.result())
    return Target(
        "64 small ops, over bare wgpu-py", ours / theirs, 1.5, True, in_ms(ours, theirs), ours
    )


def _matmul_against_a_naive_one() -> Target:
    data = _normal(512, 512)
    x, bare = ga.tensor(data), BareKernel(ga.default_device().wgpu, "naive_matmul", data, 1024)
    theirs, ours = compare(bare.run, _waited(lambda: x @ x), rounds=9)
    np.testing.assert_allclose((x @ x).numpy().ravel(), bare.result(), atol=1e-3)
    return Target(
        "Naive matmul 512³, over ours", theirs / ours, 5, False, in_ms(theirs, ours), ours
    )


def _fused_against_eager() -> Target:
    x, fast = ga.tensor(_normal(2**22)), ga.compile(_chained)
    eager, fused = compare(_waited(lambda: _chained(x, CHAIN)), _waited(lambda: fast(x, CHAIN)), 15)
    np.testing.assert_allclose(fast(x, CHAIN), _chained(x, CHAIN), rtol=1e-6)
    return Target(
        "Eager chain of eight, over fused", eager / fused, 2, False, in_ms(eager, fused), fused
    )


def _planning_growth() -> Target:
    x, weight = ga.tensor(_normal(8, 8)), ga.tensor(_normal(8, 8))

    def plan(ops: int) -> None:
        def network(t: ga.Tensor) -> ga.Tensor:
            for _ in range(ops // 4):
                t = ga.relu(t @ weight) + 0.5 * t
            return t

        assert ga.compile(network).explain(x).dispatches == ops // 4

    large, small = compare(lambda: plan(10_000), lambda: plan(1_000), rounds=3)
    return Target(
        "Planning 10,000 ops, over 1,000", large / small, 12, True, in_ms(large, small), large
    )


MEASURES = (
    _relu_against_a_copy,
    _small_ops_against_bare_dispatches,
    _matmul_against_a_naive_one,
    _fused_against_eager,
    _planning_growth,
)
