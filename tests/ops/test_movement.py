"""Gathers and concatenation, against NumPy."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._api.tensor import call
from gpuact._ops import movement
from tests.core.random_views import random_shape, random_view


def _concatenate(*arguments):
    return movement.concatenate(arguments[:-1], arguments[-1])


def views_with_an_axis(dtype, count):
    pick = random.Random(0)
    for size in pick.choices([6, 24, 120], k=count):
        array = np.arange(size).astype(dtype).reshape(random_shape(pick, size))
        view, values = random_view(pick, ga.tensor(array), array)
        if values.ndim and values.size:
            yield view, values, pick.randrange(values.ndim)


@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_take_from_random_views(dtype):
    draw = np.random.default_rng(0).integers
    for view, values, axis in views_with_an_axis(dtype, 30):
        length = values.shape[axis]
        indices = draw(-length, length, tuple(draw(0, 4, draw(0, 3))))
        found = call(movement.take, (view, indices), (axis,))
        assert_array_equal(found.numpy(), values.take(indices, axis), strict=True)
        indices = draw(-length, length, (*values.shape[:axis], 3, *values.shape[axis + 1 :]))
        found = call(movement.take_along, (view, indices), (axis,))
        assert_array_equal(found.numpy(), np.take_along_axis(values, indices, axis))


def test_an_index_out_of_range_gives_nan_and_never_another_element():
    found = call(movement.take, ([1.0, 2.0], [2, -3, 2**32, -(2**32) + 1, -2]), (0,))
    assert_array_equal(found.numpy(), [np.nan] * 4 + [1])


def test_take_from_a_table_past_the_binding_limit(small_bindings):
    table = np.arange(50_000, dtype=np.float32).reshape(-1, 10)
    assert_array_equal(call(movement.take, (table, [4999, 0]), (0,)).numpy(), table[[4999, 0]])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_concatenation_of_random_views(dtype):
    for view, values, axis in views_with_an_axis(dtype, 30):
        keys = [(slice(None),) * axis + (part,) for part in (slice(1), slice(0), slice(None))]
        found = call(_concatenate, [view[key] for key in keys], (axis,))
        assert_array_equal(found.numpy(), np.concatenate([values[key] for key in keys], axis))
