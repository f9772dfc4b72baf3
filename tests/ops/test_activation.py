"""PReLU and the gated forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga

VALUES = np.random.default_rng(0).normal(0, 3, (2, 4, 6)).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def test_prelu_s_slopes_lie_along_the_channels():
    y = ga.prelu(np.full((1, 2, 2, 2), -1.0), [0.1, 0.2]).numpy()
    assert_array_equal(y[0], np.float32([np.full((2, 2), -0.1), np.full((2, 2), -0.2)]))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_prelu_follows_its_axis_through_a_permutation_in_place(axis, dtype):
    values = VALUES.astype(dtype).transpose(2, 0, 1)
    slopes = np.linspace(-1, 2, values.shape[axis], dtype=np.float32)
    along = np.moveaxis(slopes[:, None, None], 0, axis)
    view = ga.tensor(VALUES, dtype).permute(2, 0, 1)
    ga.prelu(view, slopes, axis, out=view)
    expected = np.where(values > 0, values, values * along).astype(dtype)
    assert_array_equal(view.numpy(), expected, strict=True)


def test_prelu_with_one_weight_takes_any_shape_and_keeps_special_values():
    assert ga.prelu(-2.0, 0.25).item() == -0.5
    assert_array_equal(
        ga.prelu([np.nan, np.inf, -np.inf], [2.0]).numpy(), [np.nan, np.inf, -np.inf]
    )


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (ga.glu, lambda a, b: a * sigmoid(b)),
        (ga.swiglu, lambda a, b: a * sigmoid(a) * b),
        (ga.geglu, lambda a, b: gelu(a) * b),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 6e-7), ("float16", 5e-4)])
def test_a_gated_form_is_one_dispatch(function, formula, dtype, tolerance, counted):
    values = VALUES.astype(dtype)
    for axis in (0, 1, -1):
        with counted() as used:
            y = function(values, axis)
        assert (used.dispatches, y.dtype) == (1, dtype)
        expected = formula(*np.split(values.astype(np.float64), 2, axis))
        assert_allclose(y.numpy(), expected, tolerance, np.finfo(dtype).smallest_subnormal)
