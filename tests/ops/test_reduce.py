"""Reductions, running sums, argmax and argmin, against NumPy."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._api.tensor import call
from gpuact._ops import reduce
from tests.core.random_views import random_shape, random_view

LENGTHS = [1, 8, 9, 513, 4096, 4097, 10_000]


def _accumulate(x, name):
    return reduce.accumulate(name, x, (1,))


def _arg_extreme(x, name, axis, last):
    return reduce.arg_extreme(name, x, axis, last)


def check_random_reductions(seed, count):
    pick = random.Random(seed)
    for size in pick.choices([1, 24, 120, 720, 10_080], k=count):
        array = np.random.default_rng(size).integers(-8, 9, random_shape(pick, size)) / 4
        view, values = random_view(pick, ga.tensor(array), array)
        axes = tuple(pick.sample(range(values.ndim), pick.randint(0, values.ndim)))
        name = pick.choice(["sum", "mean", "max"]) if values.size else "sum"
        arguments = {"axis": pick.choice([axes, axes, None]), "keepdims": pick.random() < 0.5}
        found, expected = (getattr(x, name)(**arguments) for x in (view, values))
        assert found.shape == expected.shape
        assert_allclose(found.numpy(), expected, 1e-6)


def test_random_views_reduce_as_numpy_s(both_kernel_families):
    check_random_reductions(0, 30)


@pytest.mark.parametrize("length", LENGTHS)
def test_the_last_element_of_a_row_counts_even_if_it_is_special(both_kernel_families, length):
    values = np.full((5, length), -1, np.float32)
    values[:, -1] = [3, np.nan, np.inf, -np.inf, -1]
    t = ga.tensor(values)
    assert_array_equal(t.sum(1).numpy(), values.sum(1))
    assert_array_equal(t.max(1).numpy(), values.max(1))


def test_a_long_sum_keeps_its_digits(both_kernel_families):
    values = np.random.default_rng(0).uniform(0, 1, 5_000_000).astype(np.float32)
    assert_allclose(ga.tensor(values).sum().item(), values.sum(dtype=np.float64), 5e-7)


def test_a_sum_of_ones_goes_past_where_float32_stalls():
    assert ga.tensor([1.0]).expand(2**24 + 2**22).sum().item() == 2**24 + 2**22


def test_float16_is_summed_in_float32():
    mean = ga.tensor(np.full(70_000, 100, np.float16)).mean()
    assert (mean.dtype, mean.item()) == ("float16", 100)


def test_reductions_over_nothing():
    empty = ga.tensor(np.zeros((0, 3)))
    assert_array_equal(empty.sum(0).numpy(), [0, 0, 0])
    assert np.isnan(empty.mean().item())
    assert ga.tensor(2.5).max().item() == 2.5


def test_masks_count_and_average():
    mask = ga.tensor([1.0, -1.0, 2.0, 3.0]) > 0
    assert (mask.sum().item(), mask.mean().item(), mask.max().item()) == (3, 0.75, True)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
def test_int64_reductions_keep_all_64_bits(name):
    values = np.random.default_rng(0).integers(-(2**62), 2**62, (3, 5000)) | 1
    assert_array_equal(call(_accumulate, (values,), (name,)).numpy(), getattr(values, name)(1))


@pytest.mark.parametrize("length", [1, 7, 4097, 9000])
@pytest.mark.parametrize(("dtype", "axis"), [("float32", 0), ("int64", 1)])
def test_running_sums(length, dtype, axis):
    values = np.random.default_rng(0).integers(-9, 9, (length, 3)[:: 1 - 2 * axis]).astype(dtype)
    assert_array_equal(call(reduce.running_sum, (values,), (axis,)).numpy(), values.cumsum(axis))


@pytest.mark.parametrize(("name", "last"), [("max", False), ("min", True)])
@pytest.mark.parametrize(("shape", "axis"), [((9, 4), 0), ((4, 5000), 1)])
def test_the_place_of_an_extreme_is_the_first_or_last_tie_or_nan(name, last, shape, axis):
    values = np.random.default_rng(0).integers(-3, 3, shape).astype(np.float32)
    values[2, 3] = np.nan
    expected = getattr(np, f"arg{name}")(np.flip(values, axis) if last else values, axis)
    found = call(_arg_extreme, (values,), (name, axis, last)).numpy().squeeze(axis)
    assert_array_equal(found, shape[axis] - 1 - expected if last else expected)
