"""The random operators, against the distributions that ONNX describes."""

import math
from unittest import mock

import numpy as np
import pytest

from gpuact._engine import program
from tests.onnx.small_models import assert_agree, floats, session_of

COUNT = 40_000
ONES = {"x": np.ones(COUNT, np.float32)}
# The Kolmogorov-Smirnov distance that a correct sample exceeds once in a thousand tries.
STRAY = 1.95 / math.sqrt(COUNT)


def draw(nodes, feeds=ONES, **options):
    return session_of(nodes, feeds, **options).run(None, feeds)


def normal(x):
    return (1 + np.vectorize(math.erf)((x - 3) / (2 * math.sqrt(2)))) / 2


@pytest.mark.parametrize(
    ("node", "distribution"),
    [
        (f"RandomNormal<mean=3.0, scale=2.0, seed=1.0, shape=[{COUNT}]>()", normal),
        ("RandomNormalLike<mean=3.0, scale=2.0, seed=2.5>(x)", normal),
        (f"RandomUniform<low=-1.0, high=3.0, seed=3.0, shape=[{COUNT}]>()", lambda x: (x + 1) / 4),
        ("RandomUniformLike<seed=0.0>(x)", lambda x: x),
    ],
)
def test_floats_have_their_distribution_and_are_independent(node, distribution):
    (y,) = draw(f"y = {node}")
    shares = distribution(np.sort(np.float64(y)))
    assert np.abs(shares - np.arange(COUNT) / COUNT).max() < STRAY
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


def test_bernoulli_hits_as_often_as_each_chance_says():
    chances = floats(0, 0.1, 0.75, 1)
    (y,) = draw("y = Bernoulli<seed=1.0>(x)", {"x": np.tile(chances, (COUNT, 1))})
    assert set(np.unique(y)) == {0, 1} and (y[:, 0].max(), y[:, 3].min()) == (0, 1)
    np.testing.assert_allclose(y.mean(0), chances, atol=STRAY)


def test_multinomial_follows_the_softmax_of_each_row():
    shares = np.array([[0.1, 0.2, 0, 0.3, 0.4], [0, 0, 0, 0, 1], [0.5, 0.5, 0, 0, 0]])
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log(shares) + 50)
    (y,) = draw(f"y = Multinomial<sample_size={COUNT}, seed=1.0>(x)", {"x": logits})
    found = np.array([np.bincount(row, minlength=5) for row in y]) / COUNT
    assert y.dtype == np.int32 and not found[shares == 0].any()
    np.testing.assert_allclose(found, shares, atol=STRAY)


def test_dropout_in_training_keeps_its_share_and_scales_it_up():
    y, mask = draw("y, m = Dropout<seed=1>(x, r, t)", outputs="y m", r=0.2, t=np.True_)
    assert abs(mask.mean() - 0.8) < STRAY
    assert_agree([y], [np.float32(mask / 0.8)])


def test_a_seed_gives_the_same_series_in_each_session_and_a_run_needs_no_new_plan():
    nodes = "y = RandomNormalLike<seed=7.0>(x)"
    first, second = session_of(nodes, ONES), session_of(nodes, ONES)
    series = [first.run(None, ONES)[0]]
    with mock.patch.object(program, "make_plan") as plan:
        series.append(first.run(None, ONES)[0])
    assert plan.call_count == 0 and abs(np.corrcoef(*series)[0, 1]) < 0.02
    assert all(np.array_equal(second.run(None, ONES)[0], y) for y in series)


def test_unseeded_nodes_and_a_loops_iterations_each_draw_their_own():
    nodes = """a = RandomUniformLike(x)  b = RandomUniformLike(x)
        y = Loop(n, t) <body = g (int64 i, bool c) => (bool d, float[] u)
            { d = Identity(c)  u = RandomUniformLike<seed=1.0>(x) }>"""
    a, b, y = draw(nodes, outputs="a b y", n=np.int64(3), t=np.True_)
    assert np.abs(np.corrcoef([a, b, *y]) - np.eye(5)).max() < 0.03
