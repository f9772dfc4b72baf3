"""`ga.random`, against Threefry in Python's integers and the distributions themselves."""

import copy
import hashlib
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._engine import program
from gpuact.random import default_rng
from tests.conftest import open_device, shared_device

COUNT = 40_000
# The Kolmogorov-Smirnov distance that COUNT correct samples exceed only once in 1,000 tries.
STRAY = 1.95 / math.sqrt(COUNT)
WORD = 2**32 - 1


def threefry(key, counter):
    """Threefry-2x32 with 20 rounds, on numbers of 64 bits."""
    keys = [key & WORD, key >> 32, (key ^ key >> 32 ^ 0x1BD11BDA) & WORD]
    a, b = (counter + keys[0]) & WORD, ((counter >> 32) + keys[1]) & WORD
    for step in range(20):
        by = (13, 15, 26, 6, 17, 29, 16, 24)[step % 8]
        a = (a + b) & WORD
        b = (b << by | b >> 32 - by) & WORD ^ a
        if step % 4 == 3:
            n = step // 4 + 1
            a, b = (a + keys[n % 3]) & WORD, (b + keys[(n + 1) % 3] + n) & WORD
    return b << 32 | a


def bits_of(seed, draw, count, first=0):
    return [threefry(threefry(seed, draw), first + index) for index in range(count)]


def fractions_of(words):
    return np.array([(word & WORD) >> 8 | 1 for word in words]) / 2**24


@pytest.mark.no_adapter
def test_the_reference_gives_the_answers_that_random123_publishes():
    assert threefry(0, 0) == 0x99BA4EFE_6B200159
    assert threefry(2**64 - 1, 2**64 - 1) == 0xBB002BE7_1CB996FC
    assert threefry(0x03707344_13198A2E, 0x85A308D3_243F6A88) == 0x483DF7A0_C4923A9C


@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_each_draw_is_threefry_under_a_key_of_its_own(seed):
    rng = default_rng(seed)
    for draw in range(3):
        expected = np.float32(fractions_of(bits_of(seed, draw, 6))).reshape(2, 3)
        assert_array_equal(rng.uniform(size=(2, 3)).numpy(), expected, strict=True)


def test_normal_is_the_box_muller_transform():
    bits = bits_of(1, 0, 2000)
    first, second = fractions_of(bits), fractions_of([x >> 32 for x in bits])
    expected = np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second)
    assert_allclose(default_rng(1).normal(size=2000).numpy(), expected, rtol=6e-7)


@pytest.mark.parametrize(
    ("low", "high"), [(-3, 7), (5, 6), (0, 2**32 + 1), (-(2**63), 2**62), (-(2**63), 2**63)]
)
def test_integers_scale_a_fraction_of_128_bits(low, high):
    pairs = zip(bits_of(2, 0, 200), bits_of(2, 0, 200, first=2**32))
    expected = [low + ((upper << 64 | lower) * (high - low) >> 128) for upper, lower in pairs]
    assert default_rng(2).integers(low, high, 200).numpy().tolist() == expected


def test_every_adapter_gives_these_bits(both_kernel_families):
    """The other tests show that the numbers are right. This one holds them to the last bit."""
    rng = default_rng(3)
    drawn = {
        "uniform": rng.uniform(-0.3, 1.7, COUNT),
        "normal": rng.normal(0.1, 2.3, COUNT),
        "categorical": rng.categorical(np.arange(5, dtype=np.float32) / 3, size=COUNT),
    }
    digests = {name: hashlib.sha256(x.numpy()).hexdigest()[:16] for name, x in drawn.items()}
    assert digests == {
        "uniform": "0090de6d1cdf83c7",
        "normal": "d9f851dd1545a523",
        "categorical": "ab7694e2cdb63b09",
    }


@pytest.mark.parametrize(
    ("name", "distribution"),
    [
        ("uniform", lambda x: (x + 2) / 5),
        ("normal", np.vectorize(lambda x: (1 + math.erf((x + 2) / 3 / math.sqrt(2))) / 2)),
    ],
)
def test_floats_have_their_distribution_and_are_independent(name, distribution):
    draw = getattr(default_rng(4), name)
    first, second = (np.float64(draw(-2, 3, COUNT).numpy()) for _ in range(2))
    assert np.abs(distribution(np.sort(first)) - np.arange(COUNT) / COUNT).max() < STRAY
    for other in (second, np.roll(first, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 1, "float16"), (2**24, 2**24 + 4, "f4"), (-3e38, 3e38, "f4")]
)
def test_uniform_stays_below_high_whatever_the_rounding(low, high, dtype):
    drawn = default_rng(5).uniform(low, high, COUNT, dtype=dtype).numpy()
    assert drawn.dtype == dtype and low <= drawn.min() < drawn.max() < high


def test_integers_take_numpy_s_arguments():
    for high in (255, ga.asarray(255)):
        drawn = default_rng(0).integers(253, high, 100, "uint8", True).numpy()
        assert_array_equal(np.unique(drawn), np.uint8([253, 254, 255]), strict=True)


def test_parameters_broadcast():
    rng = default_rng(6)
    assert rng.normal().shape == () and rng.uniform(size=(0, 3)).shape == (0, 3)
    assert_array_equal(rng.normal([1, 2], ga.tensor([[0.0]] * 3)), [[1, 2]] * 3)
    found = rng.integers([5, -128], ga.tensor([6, -127]), (3, 2), dtype="int8")
    assert_array_equal(found.numpy(), np.int8([[5, -128]] * 3), strict=True)


def test_categorical_follows_the_softmax_along_its_axis():
    weights = np.array([[0, 4, 1, 2, 3], [1, 1, 0, 1, 0], [1, 0, 0, 0, 1]])
    with np.errstate(divide="ignore"):
        logits = np.log(weights) + np.array([[50], [-1e9], [0]])
    logits[2, [0, 4]] = np.inf
    drawn = default_rng(7).categorical(logits.T, axis=0, size=(COUNT, 3)).numpy()
    shares = np.array([np.bincount(column, minlength=5) for column in drawn.T]) / COUNT
    assert drawn.dtype == np.int64 and not shares[weights == 0].any()
    assert_allclose(shares, weights / weights.sum(1, keepdims=True), atol=STRAY)


def noisy(x, rng=ga.random):
    return x + rng.uniform(size=4) - rng.uniform(size=4)


def series(function, *args):
    return np.array([function(np.zeros(4, np.float32), *args).numpy() for _ in range(3)])


def test_a_compiled_function_draws_as_an_eager_one_with_no_new_plan():
    ga.random.seed(8)
    expected, fast = series(noisy), ga.compile(noisy)
    assert len(np.unique(expected)) == expected.size
    ga.random.seed(8)
    assert_array_equal(series(fast), expected)
    ga.random.seed(8)
    with mock.patch.object(program, "make_plan", side_effect=AssertionError):
        assert_array_equal(series(fast), expected)
    # This generator is first used inside the trace.
    assert_array_equal(series(fast, default_rng(8)), expected)


def reseeded(x):
    ga.random.seed(8)
    return noisy(x)


@pytest.mark.parametrize("function", [reseeded, lambda x: noisy(x, default_rng(8))])
def test_a_seed_inside_a_compiled_function_applies_at_each_call(function):
    expected = series(noisy, default_rng(8))
    assert_array_equal(series(ga.compile(function)), [expected[0]] * 3)


def test_an_unseeded_generator_inside_a_compiled_function_keeps_moving():
    drawn = series(ga.compile(lambda x: noisy(x, default_rng())))
    assert len({row.tobytes() for row in drawn}) == 3


def test_a_seeded_generator_that_outlives_its_trace_is_refused():
    kept = {}
    with pytest.raises(ga.GpuactError, match="Make it before the first call"):
        series(ga.compile(lambda x: noisy(x, kept.setdefault("rng", default_rng(8)))))


@pytest.mark.parametrize("wrap", [lambda function: function, ga.compile])
def test_the_gradient_of_dropout_uses_each_calls_own_mask(wrap):
    rng, twin = default_rng(9), default_rng(9)
    gradient = wrap(ga.grad(lambda x: ga.where(rng.uniform(size=x.shape) < 0.5, x * 2, 0).sum()))
    for _ in range(3):
        expected = 2 * (twin.uniform(size=64).numpy() < 0.5)
        assert_array_equal(gradient(np.ones(64, np.float32)), expected)


def test_a_pullback_keeps_its_noise_and_reaches_the_parameters():
    rng = default_rng(10)
    drawn, pullback = ga.vjp(lambda high: rng.uniform(0, high), np.float32([2, 4]))
    rng.uniform()
    assert_array_equal(pullback(np.float32([2, 4]))[0], drawn)


@pytest.mark.parametrize("duplicate", [copy.copy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_a_duplicate_carries_on_from_where_a_compiled_function_left_off(duplicate):
    rng = default_rng(2**100)
    series(ga.compile(noisy), rng)
    twin = duplicate(rng)
    assert_array_equal(twin.uniform(size=4), rng.uniform(size=4))


def test_no_two_threads_draw_the_same_numbers():
    rng = default_rng(11)
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda _: rng.integers(2**63), range(200)))
    assert len({x.item() for x in drawn}) == 200


def test_seed_restarts_each_device_and_passes_over_a_lost_one():
    other, lost = shared_device(family="gpu"), open_device()
    for device in (None, other, lost):
        ga.random.uniform(device=device).item()
    lost.wgpu.destroy()
    ga.random.seed(12)
    there = ga.random.uniform(device=other)
    assert there.device is other and there.item() == ga.random.uniform().item()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rng: rng.uniform((2, 3)), TypeError, r"pass size=\(2, 3\)"),
        (lambda rng: rng.normal((2, 3)), TypeError, r"pass size=\(2, 3\)"),
        (lambda rng: rng.integers(0, (4,)), TypeError, r"pass size=\(4,\)"),
        (lambda rng: rng.uniform(5), ValueError, "above high.*size="),
        (lambda rng: rng.uniform(0, 1e5, dtype="float16"), ValueError, "finite"),
        (lambda rng: rng.uniform(dtype="float64"), TypeError, "float32"),
        (lambda rng: rng.uniform(shape=3), TypeError, "size=None"),
        (lambda rng: rng.uniform(device="cuda"), TypeError, "ga.devices"),
        (lambda rng: rng.normal(scale=-1), ValueError, "0 or more"),
        (lambda rng: rng.normal(size=-1), ValueError, "negative"),
        (lambda rng: rng.normal([0, 1], size=3), ValueError, "does not broadcast"),
        (lambda rng: rng.normal(dtype="int32"), TypeError, "float32 or float16"),
        (lambda rng: rng.integers(0), ValueError, "range is empty"),
        (lambda rng: rng.integers(2.5), TypeError, "must be integers"),
        (lambda rng: rng.integers(257, dtype="uint8"), ValueError, "holds 0 to 255"),
        (lambda rng: rng.integers(2**70), ValueError, "int64 holds"),
        (lambda rng: rng.categorical(np.float32([])), ValueError, "no classes"),
        (lambda rng: rng.categorical([1.0], axis=1), IndexError, "out of range"),
        (lambda rng: default_rng(-1), ValueError, "0 or more"),
        (lambda rng: ga.random.seed(1.5), TypeError, "must be an integer"),
    ],
)
def test_bad_input_is_refused_and_draws_nothing(call, error, message):
    rng = default_rng(0)
    with pytest.raises(error, match=message) as caught:
        call(rng)
    assert isinstance(caught.value, ga.GpuactError)
    assert rng.uniform().item() == fractions_of(bits_of(0, 0, 1))[0]
