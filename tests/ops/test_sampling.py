"""Top-k, the random generator, and token sampling, which uses both."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._api.tensor import call
from gpuact._core.dtypes import INT64
from gpuact._ops import random, sampling, sort
from gpuact._ops.pointwise import Call, pointwise


def top_k(x, k, axis, largest, which):
    return sort.top_k(x, k, axis, largest)[which]


def threefry(key, counter):
    return pointwise(Call("random_bits", "threefry"), (key, counter), INT64)


def sample(logits, key, draw, temperature, k, p):
    return sampling.sample(logits, temperature, k, p, key, draw)


@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [((1,), 0, 1), ((3, 9), 1, 9), ((65, 3), 0, 4), ((2, 5000), 1, 50), ((700,), 0, 700)],
)
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_is_a_stable_sort_in_which_nan_is_largest(shape, axis, k, largest):
    choices = np.float32([np.nan, np.inf, -np.inf, -0.0, *np.arange(-20, 20) / 3])
    x = np.random.default_rng(k).choice(choices, shape)
    ranks = np.nan_to_num(np.float64(x), nan=1e301, posinf=1e300, neginf=-1e300)
    expected = np.argsort(-ranks if largest else ranks, axis, "stable").take(range(k), axis)
    values, indices = (call(top_k, (x,), (k, axis, largest, n)).numpy() for n in (0, 1))
    assert_array_equal(indices, expected)
    assert_array_equal(values, np.take_along_axis(x, expected, axis))


def test_top_k_of_integers_uses_all_64_bits():
    x = np.array([2**62 + 1, -(2**63), 2**62, -1, 2**32, 2**62 + 2])
    assert_array_equal(call(top_k, (x,), (6, 0, False, 0)).numpy(), np.sort(x))


# The known answers that Random123 publishes for Threefry-2x32 with 20 rounds, low word first.
@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_the_bits_are_threefry(counter, key, expected):
    key, counter = (ga.tensor(np.uint32(words).view(np.int64)) for words in (key, counter))
    assert_array_equal(call(threefry, (key, counter), ()).numpy().view(np.uint32), expected)


def test_uniform_numbers_are_even_and_each_draw_is_fresh():
    first, second = (
        call(random.uniform, (np.int64(5), np.int64(draw)), ((40_000,),)).numpy() for draw in (0, 1)
    )
    assert first.min() > 0 and first.max() < 1
    assert np.abs(np.sort(first) - np.linspace(0, 1, first.size)).max() < 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("temperature", "k", "p", "weights"),
    [
        (1.0, None, None, [1, 4, 0, 2, 3]),
        (0.5, 3, None, [0, 16, 0, 4, 9]),
        (1.0, None, 0.65, [0, 4, 0, 0, 3]),
        (1.0, 2, 0.5, [0, 1, 0, 0, 0]),
        (1e-30, None, None, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_come_with_their_chances(temperature, k, p, weights):
    with np.errstate(divide="ignore"):
        logits, key = ga.tensor(50 + np.log([1, 4, 0, 2, 3])), ga.tensor(np.int64(7))
    draws, count = ga.tensor(np.arange(400)), 400
    picked = [call(sample, (logits, key, draws[n]), (temperature, k, p)) for n in range(count)]
    counts = np.bincount([token.item() for token in picked], minlength=5)
    chances = np.array(weights) / sum(weights)
    assert (np.abs(counts - count * chances) <= 4 * np.sqrt(count * chances * (1 - chances))).all()
