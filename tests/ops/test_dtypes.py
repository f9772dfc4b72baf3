"""Every row of the table of dtypes, against NumPy."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._core.dtypes import TENSOR_DTYPES
from tests.conftest import shared_device

DTYPES = [dtype.name for dtype in TENSOR_DTYPES]
INTEGERS = [name for name in DTYPES if np.dtype(name).kind in "iu"]


def samples(dtype, count=1003):
    """Random values. For an integer type, they span its range and start with its two extremes."""
    random = np.random.default_rng(0)
    if dtype not in INTEGERS:
        return (random.integers(-99, 99, count) * random.integers(0, 2, count)).astype(dtype)
    limits = np.iinfo(dtype)
    drawn = random.integers(limits.min, limits.max, count - 2, dtype, endpoint=True)
    return np.concatenate([np.array([limits.min, limits.max], dtype), drawn])


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensor_takes_its_own_bytes_and_comes_back_whole(dtype, counted):
    values = samples(dtype, 2**17)
    with counted() as used:
        t = ga.tensor(values, dtype)
    assert used.bytes_in_use == values.nbytes
    for key in (np.s_[:], np.s_[3:1001], np.s_[::-3]):
        assert_array_equal(t[key].numpy(), values[key], strict=True)
        assert_array_equal(t[key].clone().numpy(), values[key], strict=True)
    for copy in (pickle.loads(pickle.dumps(t)), ga.tensor(t), ga.tensor(t, device=shared_device())):
        assert_array_equal(copy.numpy(), values, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_write_leaves_the_other_elements_of_its_words_alone(dtype):
    values = samples(dtype, 43)
    t = ga.tensor(values, dtype)
    for key in (np.s_[4:11], np.s_[1::3], np.s_[13:14]):
        fresh = samples(dtype, 99)[-len(values[key]) :]
        ga.where(True, ga.tensor(fresh, dtype), t[key], out=t[key])
        values[key] = fresh
    assert_array_equal(t.numpy(), values, strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_after_each_op(dtype):
    def formula(a, maximum):
        return maximum(a * a - a, 5), a > 100, a.sum(), a.max()

    values = samples(dtype)
    found = ga.compile(formula)(ga.tensor(values, dtype), ga.maximum)
    for ours, theirs in zip(found, formula(values, np.maximum), strict=True):
        assert_array_equal(ours.numpy(), theirs)
    assert found[0].dtype == dtype


@pytest.mark.parametrize("source", DTYPES)
def test_casts_to_every_type(source):
    values = np.abs(samples(source)) if np.dtype(source).kind == "f" else samples(source)
    found = ga.compile(lambda t: [t.astype(x) for x in DTYPES])(ga.tensor(values, source))
    with np.errstate(over="ignore"):
        for ours, dtype in zip(found, DTYPES):
            assert_array_equal(ours.numpy(), values.astype(dtype), strict=True)


def test_mixed_integers_promote_as_in_numpy():
    pairs = list(itertools.combinations([*INTEGERS, "bool"], 2))
    tensors = {dtype: ga.tensor(samples(dtype, 9), dtype) for dtype in DTYPES}
    sums = ga.compile(lambda t: [t[a] + t[b] for a, b in pairs])(tensors)
    for (a, b), found in zip(pairs, sums):
        assert_array_equal(found.numpy(), samples(a, 9) + samples(b, 9), strict=True)


@pytest.mark.parametrize(
    ("data", "widened"),
    [("int8", "int32"), ("int16", "int32"), ("uint16", "int32"), ("uint32", "int64")],
)
def test_narrow_data_is_widened_unless_its_type_is_asked_for(data, widened):
    top = np.array([np.iinfo(data).max], data)
    for total in (ga.tensor(top) + top, ga.compile(lambda a: a + a)(top)):
        assert_array_equal(total.numpy(), 2 * top.astype(widened), strict=True)
    assert_array_equal(
        (ga.tensor(top, data) + ga.tensor(top, data)).numpy(), top + top, strict=True
    )


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_a_narrow_tensor_past_the_binding_limit(small_bindings, dtype):
    values = samples(dtype, 70_001)
    t = ga.tensor(values, dtype)
    assert_array_equal((t[::-1] + t).numpy(), values[::-1] + values, strict=True)
    assert_array_equal((t + 1).numpy(), values + 1, strict=True)


def test_a_buffer_of_bytes_can_be_shared():
    data = np.int8([-128, -1, 0, 1, 127, 0, 0, 0])
    buffer = ga.default_device().wgpu.create_buffer_with_data(data=data, usage="STORAGE")
    assert_array_equal(ga.from_buffer(buffer, 5, "int8").astype("int32").numpy(), data[:5])
