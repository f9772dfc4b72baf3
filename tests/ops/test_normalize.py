"""Softmax, log_softmax and layer_norm, against float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal(*shape, scale=3):
    return np.random.default_rng(0).normal(0, scale, shape).astype(np.float32)


def log_softmax(x, axis=-1):
    shifted = x.astype(np.float64) - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def layer_norm(x, axes=-1, eps=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def check_rows(values):
    t, logs = ga.tensor(values), log_softmax(values)
    assert_allclose(ga.softmax(t).numpy(), np.exp(logs), 5e-6, 1e-30)
    assert_allclose(ga.log_softmax(t).numpy(), logs, 1e-6, 1e-6)
    assert_allclose(ga.layer_norm(t, t.shape[-1]).numpy(), layer_norm(values), 2e-6, 2e-6)


@pytest.mark.parametrize("length", [1, 2, 33, 513, 4096, 4097])
def test_rows_of_any_length(both_kernel_families, length):
    check_rows(normal(37, length))


@pytest.mark.parametrize("shape", [(5_000_000,), (5_000_000, 2)])
def test_one_row_of_five_million_and_five_million_rows_of_two(shape):
    check_rows(normal(*shape))


@pytest.mark.parametrize("shape", [(3, 9000), (9000, 3)])
def test_rows_past_the_binding_limit(small_bindings, shape):
    check_rows(normal(*shape))


@pytest.mark.parametrize("length", [4, 5000])
def test_extreme_rows(both_kernel_families, length):
    values = normal(9, length)
    values[0, 1:] = values[1] = -np.inf
    values[2, -1], values[3, -1], values[4, 0] = np.nan, np.inf, 1e6
    values[5] += 1e6
    values[6], values[7] = 1e30, -12345.678
    check_rows(values)


def test_softmax_at_the_ends_of_float32():
    values = np.float32([[3e38, -3e38], [-3e38, -3e38], [np.finfo(np.float32).min] * 2])
    assert_array_equal(ga.softmax(values).numpy(), [[1, 0], [0.5, 0.5], [0.5, 0.5]])


def test_minus_infinity_is_a_mask():
    assert_array_equal(ga.log_softmax([-np.inf, 0.0]).numpy(), [-np.inf, 0])


def test_float16_softmax_sums_in_float32():
    found = ga.softmax(np.zeros(70_000, np.float16)).numpy()
    assert_array_equal(found, np.full(70_000, 1 / 70_000, np.float16), strict=True)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_along_any_axis_of_a_permuted_view_is_one_dispatch(axis, counted):
    values = normal(3, 4, 5)
    view = ga.tensor(values).permute(2, 0, 1)
    with counted() as used:
        y = ga.softmax(view, axis)
    assert (used.dispatches, y.strides) == (1, view.strides)
    assert_allclose(y.numpy(), np.exp(log_softmax(values.transpose(2, 0, 1), axis)), 5e-6)


def test_softmax_of_one_number():
    assert ga.softmax(3.0).item() == 1


def test_layer_norm_over_two_axes_with_weight_and_bias_is_one_dispatch(counted):
    values, (weight, bias) = normal(5, 4, 3), normal(2, 4, 5)
    view = ga.tensor(values).permute(2, 1, 0)
    with counted() as used:
        y = ga.layer_norm(view, (4, 5), weight, bias, eps=0.1)
    assert used.dispatches == 1
    assert_allclose(y.numpy(), layer_norm(values.T, (1, 2), 0.1) * weight + bias, 1e-5, 1e-6)
