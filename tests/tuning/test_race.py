"""The tuner's race: which variant wins, which results agree, and what a replay must not change."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._check import samples
from gpuact._core.launch import Capabilities
from gpuact._engine.agreement import disagreement
from gpuact._engine.plan import make_plan
from gpuact._engine.race import Entrant, Schedule, race
from gpuact._engine.replay import recording
from gpuact._kernels.families import lower, variants
from gpuact._kernels.variant import Variant
from gpuact._ops.node import placeholder
from gpuact._ops.pointwise import apply, cast
from gpuact._runtime import profiler
from gpuact._runtime.stopwatch import Stopwatch
from tests.tuning.conftest import Made

NAN, INF = np.nan, np.inf


def noisy(name, seconds, random, turns):
    """An entrant whose times have about 10% noise, on a machine that gets slower at every turn."""

    def timer():
        turns.append(name)
        return seconds * random.lognormal(0, 0.1) * 1.005 ** len(turns)

    return Entrant(name, timer=timer)


def winner_among(seed, *seconds):
    random, turns = np.random.default_rng(seed), []
    winner = race([noisy(name, x, random, turns) for name, x in enumerate(seconds)])
    return winner and winner.variant, turns


@pytest.mark.no_adapter
def test_noise_seldom_unseats_the_default_and_seldom_hides_a_gain():
    assert sum(winner_among(seed, *[1] * 8)[0] is not None for seed in range(200)) <= 2
    assert sum(winner_among(seed, 1, 1.1, 0.7, 1)[0] == 2 for seed in range(200)) >= 195


@pytest.mark.no_adapter
def test_a_slow_variant_is_timed_once_and_the_others_take_turns():
    winner, turns = winner_among(0, 1, 20, 0.5)
    assert winner == 2 and turns.count(1) == 1
    assert max(len(list(run)) for _, run in itertools.groupby(turns)) <= 3


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("dtype", "expected", "found", "agrees"),
    [
        ("float32", [100, 1e-3, NAN, -INF], [100.001, 1.1e-3, NAN, -INF], True),
        ("float32", [100, 1], [100.1, 1], False),
        ("float32", [1, 2], [1, NAN], False),
        ("float32", [1, INF], [1, 3e38], False),
        ("float32", [1, 2, -3e38, -3e38], [1.1, 2, -3e38, -3e38], False),
        # 7e30 is what the buffer held before.
        ("float32", [1, 7e30], [1.1, 7e30], False),
        ("float16", [1000, 1], [1000.5, 1.001], True),
        ("float16", [1000, 1], [1100, 1], False),
        ("int8", [5] * 200, [5] * 199 + [6], True),
        ("int8", [5] * 200, [5] * 199 + [7], False),
        ("int8", [5] * 200, [6] * 200, False),
    ],
)
def test_results_may_differ_only_by_rounding(dtype, expected, found, agrees):
    x = placeholder((len(found),), np.dtype("float32"))
    y = cast(apply("tanh", x), np.dtype(dtype))
    (group,) = make_plan([x.node], [y], Capabilities()).groups
    before = np.full(len(found), 7e30 if dtype == "float32" else 0, dtype)
    fault = disagreement(group, [before], [np.array(expected, dtype)], [np.array(found, dtype)])
    assert (fault is None) == agrees


def test_a_write_in_place_is_raced_from_the_same_start_and_on_a_copy(offer, fresh_device):
    offer(Made(2), Made(1), Made(0.5, "short"))
    start = np.arange(4096, dtype="f4")
    x = ga.tensor(start)
    with recording(fresh_device) as calls:
        x += 3
    (outcome,) = Schedule(fresh_device, calls.values()).outcomes(Stopwatch(fresh_device))
    assert outcome.winner.variant == Made(1) and "256 of" in outcome.entrants[2].fault
    assert_array_equal(x.numpy(), start + 3)


@dataclass(frozen=True)
class SkipsItsFirstKernel(Variant):
    whole: Variant

    def lower(self, shader, group):
        return self.whole.lower(shader, group)[1:]


def test_a_variant_cannot_pass_on_what_another_left_in_a_workspace(offer, monkeypatch):
    device = ga.default_device()
    call = samples.product(8, 2048, 32).call(device)
    plan = call.program.plan
    (group,) = plan.groups
    offered = variants(group, plan.capabilities)
    split = next(x for x in offered if len(lower(group, x, plan.memory, plan.capabilities)) == 2)
    monkeypatch.setattr(
        "gpuact._engine.race.variants", lambda *_: [split, SkipsItsFirstKernel(split)]
    )
    (outcome,) = Schedule(device, [call]).outcomes(Stopwatch(device))
    assert [bool(x.fault) for x in outcome.entrants] == [False, True]


def test_the_stopwatch_turns_to_the_hosts_clock_when_timestamps_are_zero(monkeypatch):
    monkeypatch.setattr(profiler, "_timestamps", lambda stream, times: [0] * (times.size // 8))
    stopwatch, x = Stopwatch(ga.default_device()), ga.tensor([1.0])
    assert stopwatch.seconds(lambda: ga.relu(x)) > 0 and not stopwatch.uses_timestamps
