"""`out=`: in place, into views, and across overlaps."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from tests.core.random_views import random_shape, random_view


def same_shape_elsewhere(pick, tensor, array, shape):
    """Another view of that shape on the same storage, which may well overlap the first."""
    size = int(np.prod(shape))
    start = pick.randint(0, array.size - size)
    order = pick.sample(range(len(shape)), len(shape))
    stored, back = [shape[axis] for axis in order], np.argsort(order)
    run = slice(start, start + size)
    return (
        tensor.reshape(-1)[run].reshape(stored).permute(back),
        array.reshape(-1)[run].reshape(stored).transpose(back),
    )


def check_random_writes(seed, dtype, sizes, count):
    pick = random.Random(seed)
    for size in pick.choices(sizes, k=count):
        array = np.random.default_rng(seed).normal(0, 2, random_shape(pick, size)).astype(dtype)
        tensor = ga.tensor(array)
        target, expected = random_view(pick, tensor, array, broadcast=False, reshape=False)
        source, values = target, expected
        if pick.random() < 0.6:
            source, values = same_shape_elsewhere(pick, tensor, array, target.shape)
        assert ga.relu1(source, out=target) is target
        expected[...] = np.clip(values, -1, 1)
        assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_random_writes_change_what_numpy_changes(both_kernel_families, dtype):
    check_random_writes(0, dtype, [1, 7, 24, 120, 5040], 150)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_random_writes_past_the_binding_limit(small_bindings, dtype):
    check_random_writes(1, dtype, [35_280, 40_001], 15)


def test_in_place_on_a_strided_view_changes_only_that_part_of_the_parent():
    parent = ga.tensor([[5.0, 5.0], [-5.0, -5.0]])
    ga.relu1(parent[:, 1], out=parent[:, 1])
    assert_array_equal(parent.numpy(), [[5, 1], [-5, -1]])


def test_in_place_on_a_broadcast_view_is_refused_and_changes_nothing():
    source = ga.tensor([-1.0, 2.0])
    expanded = source.expand(3, 2)
    with pytest.raises(ga.GpuactError, match="broadcast"):
        ga.relu(expanded, out=expanded)
    assert_array_equal(source.numpy(), [-1, 2])


def test_in_place_takes_one_dispatch_and_no_memory(counted):
    t = ga.tensor(np.ones((300, 300)))
    with counted() as used:
        ga.tanh(t, out=t)
        ga.tanh(t.permute(1, 0)[1::2], out=t.permute(1, 0)[1::2])
    assert (used.dispatches, used.bytes_in_use) == (2, 0)


def test_work_recorded_before_a_write_sees_the_old_values():
    t = ga.tensor([-1.0, 2.0])
    with ga.batch():
        before = t * 2
        ga.relu(t, out=t)
        after = t * 2
    assert_array_equal([before.numpy(), after.numpy()], [[-2, 4], [0, 4]])


@pytest.mark.parametrize("length", [5, 5000])
def test_softmax_in_place(length):
    values = np.random.default_rng(0).normal(size=(3, length)).astype(np.float32)
    t = ga.tensor(values)
    ga.softmax(t, out=t)
    powers = np.exp(values.astype(np.float64))
    assert_allclose(t.numpy(), powers / powers.sum(1, keepdims=True), 1e-5)


def test_an_operand_that_is_a_broadcast_of_the_destination_is_read_first():
    values = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    t = ga.tensor(values)
    ga.maximum(-t, t[0], out=t)
    assert_array_equal(t.numpy(), np.maximum(-values, values[0]))


def test_a_gated_form_can_write_over_half_of_its_input():
    t = ga.tensor([[2.0, 4.0, 0.0, 0.0]])
    ga.glu(t, out=t[:, 1:3])
    assert_array_equal(t.numpy(), [[2, 1, 2, 0]])
