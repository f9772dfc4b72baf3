"""Reductions, running totals and differences, against NumPy in float64 or int64."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga

NUMBERS = np.random.default_rng(0).uniform(0.5, 1.5, (3, 4, 5)).astype(np.float32)


def assert_same(found, expected, dtype=None):
    assert_array_equal(found.numpy(), np.asarray(expected, dtype), strict=True)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "min", "max", "var", "std"])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), ((0, -1), True)])
def test_a_reduction_of_a_strided_view(name, axis, keepdims):
    found = getattr(ga, name)(ga.tensor(NUMBERS)[::-1, 1:], axis=axis, keepdims=keepdims)
    expected = getattr(np, name)(np.float64(NUMBERS[::-1, 1:]), axis=axis, keepdims=keepdims)
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    assert_allclose(found.numpy(), expected, rtol=2e-6)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32"])
def test_integers_add_and_multiply_in_int64(dtype):
    x = np.array([-1, 127, 100]).astype(dtype)
    wide, given = x.astype(np.int64), ga.tensor(x, dtype)
    assert_same(ga.sum(given), wide.sum())
    assert_same(ga.cumulative_prod(given), wide.cumprod())


def test_a_dtype_converts_the_elements_first_and_the_result_wraps():
    assert_same(ga.sum([100.9, 100.9], dtype="int8"), 200 - 256, np.int8)
    assert_same(ga.prod(np.float16([300, 300]), dtype="float32"), 90000, np.float32)


def test_float16_runs_in_float32():
    ones = np.ones(3000, np.float16)
    assert_same(ga.cumulative_sum(ones), np.arange(1, 3001), np.float16)
    assert_same(ga.std(np.float16([-1000, 1000])), 1000, np.float16)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sum", 0), ("prod", 1), ("mean", np.nan), ("var", np.nan), ("all", True), ("any", False)],
)
def test_a_reduction_over_nothing(name, expected):
    found = getattr(ga, name)(np.zeros((2, 0), np.float32), axis=1)
    assert_same(found, [expected] * 2, bool if name in ("all", "any") else np.float32)


def test_only_zeros_are_false():
    x = np.float32([[np.nan, 1e-45, -np.inf], [0, -0.0, 0], [0, 2, 0]])
    assert_same(ga.all(x, axis=1), [True, False, False])
    assert_same(ga.any(x, axis=1), [True, False, True])


def test_a_large_mean_costs_the_variance_no_accuracy():
    x = np.random.default_rng(1).normal([[1e6], [-3e7], [0.1]], [[1], [4], [0]], (3, 5000))
    x = np.float32(x)
    assert_allclose(ga.var(x, axis=1).numpy(), np.float64(x).var(1), rtol=1e-6)


def test_the_variance_at_the_ends_of_the_range():
    x = np.float32([[3e38, 3e38], [3e38, -3e38], [1, np.inf]])
    assert_same(ga.var(x, axis=1), [0, np.inf, np.nan], np.float32)


@pytest.mark.parametrize("row", [[2**62, 2**62 + 1, 2**62 + 5], [3 * 2**61, -3 * 2**60, 3 * 2**61]])
def test_the_mean_and_variance_of_int64_neither_wrap_nor_round_early(row):
    mean = Fraction(sum(row), 3)
    assert ga.mean(row).item() == pytest.approx(float(mean), rel=1e-6)
    deviation = float(sum((x - mean) ** 2 for x in row) / 3) ** 0.5
    assert ga.std(row).item() == pytest.approx(deviation, rel=1e-6)


@pytest.mark.parametrize(("correction", "expected"), [(1, 2), (1.5, 4), (2, np.nan), (3, np.nan)])
def test_a_correction_that_leaves_no_freedom_gives_nan(correction, expected):
    assert_same(ga.var([1.0, 3.0], correction=correction), expected, np.float32)


@pytest.mark.parametrize(("name", "initial"), [("sum", 0), ("prod", 1)])
def test_running_totals_with_the_initial_value(name, initial):
    running = getattr(ga, f"cumulative_{name}")
    expected = np.insert(getattr(np, f"cum{name}")(np.float64(NUMBERS), 1), 0, initial, 1)
    assert_allclose(running(NUMBERS, axis=1, include_initial=True).numpy(), expected, rtol=1e-6)
    assert_same(running(np.float32([]), include_initial=True), [initial], np.float32)


def test_a_zero_outweighs_an_overflow_later_in_a_product_but_not_an_infinity():
    x = np.full((2, 5000), 2, np.float32)
    x[:, 0], x[1, -1] = 0, np.inf
    assert_same(ga.prod(x, axis=1), [0, np.nan], np.float32)
    with np.errstate(invalid="ignore"):
        assert_same(ga.cumulative_prod(x, axis=1), x.cumprod(1))


def test_a_long_running_sum():
    x = np.random.default_rng(2).integers(-4, 5, 3 * 4096 + 5).astype(np.float32)
    assert_same(ga.cumulative_sum(x), x.cumsum())


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (np.int32([[1, 4, 9, 16], [0, -5, 2, 2]]), {"n": 2}),
        (np.int32([[1, 4], [0, -5]]), {"axis": 0, "append": np.float32([[0.5, 2]])}),
        (np.uint8([3, 1]), {"prepend": np.uint8(200)}),
        (np.array([True, True, False]), {}),
        (np.float32([1, 2]), {"n": 5}),
        (np.float32([1, 2]), {"n": 0}),
    ],
)
def test_diff(x, options):
    expected = np.diff(x, **options)
    assert_same(ga.diff(x, **options), expected, "f" if expected.dtype == float else None)


def test_reductions_fuse_under_compile():
    fast = ga.compile(lambda x: ga.cumulative_sum(x * 2, axis=-1) + 1)
    assert fast.explain(NUMBERS).dispatches == 1
    assert_allclose(fast(NUMBERS).numpy(), np.float64(NUMBERS).cumsum(-1) * 2 + 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ga.min(np.float32([])), ValueError, "min: an empty axis"),
        (lambda: ga.sum(NUMBERS, axis=3), IndexError, "sum: axis 3 is out of range"),
        (lambda: ga.sum(NUMBERS, dtype="float64"), TypeError, "float32"),
        (lambda: ga.sum(NUMBERS, dim=0), TypeError, "unexpected keyword"),
        (lambda: ga.any(NUMBERS, keepdims="no"), TypeError, "True or False"),
        (lambda: ga.var(NUMBERS, correction="1"), TypeError, "must be a number"),
        (lambda: ga.cumulative_sum(NUMBERS), ValueError, "Pass axis="),
        (lambda: ga.diff(NUMBERS, n=-1), ValueError, "0 or more"),
        (lambda: ga.diff(NUMBERS, append=[1.0]), ValueError, "only along axis 2"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ga.GpuactError)
