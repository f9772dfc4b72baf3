"""Sorting and top-k, against NumPy's stable sort."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga

FLOATS = np.float32([np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-45, *np.arange(-20, 20) / 3])


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, "stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)


def assert_sorts(x, axis, descending):
    given, expected = ga.tensor(x, x.dtype), stable_order(x, axis, descending)
    found = ga.argsort(given, axis=axis, descending=descending)
    assert_array_equal(found.numpy(), expected, strict=True)
    values = ga.sort(given, axis=axis, descending=descending).numpy()
    assert values.tobytes() == np.take_along_axis(x, expected, axis).tobytes()


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((70, 3), 0), ((1,), 0), ((2, 0), 1), ((0, 2), 1)])
def test_a_short_sort_is_stable_and_nan_is_largest(shape, axis, descending):
    assert_sorts(np.random.default_rng(0).choice(FLOATS, shape), axis, descending)


@pytest.mark.parametrize(
    ("shape", "axis", "descending"), [((4099,), 0, False), ((129, 35), 0, True)]
)
def test_a_long_sort_is_stable_and_nan_is_largest(both_kernel_families, shape, axis, descending):
    assert_sorts(np.random.default_rng(1).choice(FLOATS, shape), axis, descending)


@pytest.mark.parametrize(("dtype", "descending"), [("int64", True), ("uint32", False)])
def test_a_long_sort_of_integers_uses_every_bit(dtype, descending):
    limits = np.iinfo(dtype)
    near = np.int64([0, -1, 2**31, 2**32, -(2**31), limits.min, limits.max])
    rng = np.random.default_rng(2)
    x = (rng.choice(near, 5000) + rng.integers(-2, 3, 5000)).astype(dtype)
    assert_array_equal(
        ga.argsort(ga.tensor(x, dtype), descending=descending), stable_order(x, 0, descending)
    )


@pytest.mark.slow
def test_a_sort_whose_keys_are_past_the_binding_limit(small_bindings):
    assert_sorts(np.random.default_rng(5).choice(FLOATS, 10_000), 0, descending=False)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "float16"])
def test_each_other_dtype_sorts(dtype):
    x = np.random.default_rng(3).integers(-3, 3, (2, 2500)).astype(dtype)
    assert_sorts(x, 1, descending=True)


@pytest.mark.parametrize(("length", "k"), [(9, 0), (9, 4), (5000, 100)])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_is_the_start_of_a_stable_sort(length, k, largest):
    x = np.random.default_rng(4).choice(FLOATS, (length, 2))
    found, expected = ga.topk(x, k, dim=0, largest=largest), stable_order(x, 0, largest)[:k]
    assert_array_equal(found.indices.numpy(), expected, strict=True)
    assert_array_equal(found.values.numpy(), np.take_along_axis(x, expected, 0), strict=True)


def test_a_compiled_topk_keeps_its_names_and_sorts_once():
    x = np.float32([2, 7, 5])
    fast = ga.compile(lambda x: ga.topk(x, 2))
    assert_array_equal(fast(x).values, [7, 5])
    assert_array_equal(fast(x).indices, [1, 2])
    assert fast.explain(x).dispatches == 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ga.sort(1.0), IndexError, "It has no axes"),
        (lambda: ga.argsort([1], descending="yes"), TypeError, "True or False"),
        (lambda: ga.topk([1, 2], 3), ValueError, "Use a k from 0 to 2"),
        (lambda: ga.topk([1, 2], 1.0), TypeError, "k must be an integer"),
        (lambda: ga.topk([1, 2], 1, axis=0), TypeError, "dim=-1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ga.GpuactError)
