"""The positions of elements, and the distinct ones, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga

SPECIAL = np.float32([[2, np.nan, -0.0, 7], [0, 7, -np.inf, 7], [np.nan, 1e-45, np.nan, 2]])


def assert_same(found, expected):
    assert_array_equal(found.numpy(), np.asarray(expected), strict=True)


@pytest.mark.parametrize("name", ["argmax", "argmin", "count_nonzero"])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, True), (0, False)])
def test_extremes_and_counts_of_a_transposed_view(name, axis, keepdims):
    found = getattr(ga, name)(ga.tensor(SPECIAL).transpose(0, 1), axis=axis, keepdims=keepdims)
    assert_same(found, getattr(np, name)(SPECIAL.T, axis=axis, keepdims=keepdims))


@pytest.mark.parametrize(
    "x",
    [
        SPECIAL,
        np.random.default_rng(0).random((3, 50, 41)) < 0.1,
        np.float32([0, 0]),
        np.zeros((2, 0), np.float32),
    ],
)
def test_nonzero(x):
    for found, expected in zip(ga.nonzero(x), np.nonzero(x), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("name", ["nonzero", "unique_values"])
def test_compile_says_that_a_size_depends_on_the_data(name):
    with pytest.raises(ga.GpuactError, match=f"{name}: the result's size depends on the data"):
        ga.compile(getattr(ga, name))(SPECIAL)


def test_compile_takes_the_nonzeros_of_a_constant():
    fast = ga.compile(lambda x: x[ga.nonzero([False, True, True])[0]])
    assert_same(fast(np.float32([5, 6, 7])), np.float32([6, 7]))


def test_an_eager_gradient_may_read_a_size():
    gradient = ga.grad(lambda x: ga.sum(x[ga.nonzero(x > 0)] * 3))
    assert_same(gradient(np.float32([1, -1, 2])), np.float32([3, 0, 3]))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_puts_nan_last(side):
    ascending = np.sort(SPECIAL, axis=None)
    wanted = np.vstack([SPECIAL, np.float32([-5, 1, 3, np.inf])])
    assert_same(ga.searchsorted(ascending, wanted, side=side), ascending.searchsorted(wanted, side))


@pytest.mark.parametrize("length", [0, 1, 2, 3, 4])
def test_searchsorted_reaches_every_position_with_all_64_bits(length):
    x, wanted = 2**62 + 2 * np.arange(length), 2**62 + np.arange(-1, 9)
    assert_same(ga.searchsorted(x, wanted), x.searchsorted(wanted))


def test_searchsorted_takes_a_sorter_and_a_number():
    assert_same(ga.searchsorted([30, 10, 20], 20.5, sorter=[1, 2, 0]), np.int64(2))


@pytest.mark.parametrize(
    "x", [SPECIAL, np.random.default_rng(1).integers(-9, 9, 200), np.float32(3), np.float32([])]
)
def test_unique_all(x):
    expected = np.unique(x, True, True, True, equal_nan=False)
    found = ga.unique_all(x)
    assert_same(found.values, expected[0])
    assert_same(found.indices, expected[1])
    assert_same(found.inverse_indices, expected[2].reshape(x.shape))
    assert_same(found.counts, expected[3])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ga.argmax(np.float32([])), ValueError, "argmax: an empty axis"),
        (lambda: ga.argmin(SPECIAL, axis=(0, 1)), TypeError, "must be an integer"),
        (lambda: ga.nonzero(1.0), ValueError, "0-d"),
        (lambda: ga.searchsorted(SPECIAL, 1), ValueError, "must be a vector"),
        (lambda: ga.searchsorted([1], 1, side="middle"), ValueError, "'left' or 'right'"),
        (lambda: ga.searchsorted([1], 1, sorter=[0, 0]), ValueError, "ga.argsort"),
        (lambda: ga.searchsorted([1], 1, sorter=[4]).item(), IndexError, "out of range"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ga.GpuactError)
