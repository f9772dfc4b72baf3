"""Making tensors, viewing them and reading them back."""

import copy
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from tests.core.random_views import random_shape, random_view

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (GRID, "float32"),
        (GRID.astype(np.float64), "float32"),
        (GRID.astype(">f2")[:1, :, :3], "float16"),
        (GRID.astype(">f4").T[::-1], "float32"),
        (np.broadcast_to(GRID[0, 0], (3, 4)), "float32"),
        (np.float16(1.5), "float16"),
        (2.5, "float32"),
        ([[1.0], [2.0]], "float32"),
        ([], "float32"),
        (np.zeros((2, 0, 3)), "float32"),
        ([2**62 + 1, -1], "int64"),
        (np.array([2**32 - 1], np.uint32), "int64"),
        (np.array([-5], np.int8), "int32"),
        (np.array([0, 255, 7], np.uint8), "uint8"),
        ([True, False], "bool"),
    ],
)
def test_any_array_comes_back_as_it_went(data, dtype):
    array = ga.tensor(data).numpy()
    assert array.flags.c_contiguous and array.flags.writeable
    assert_array_equal(array, np.asarray(data).astype(dtype), strict=True)


def test_a_tensor_shares_nothing_with_arrays():
    source = GRID.copy()
    t = ga.tensor(source)
    source[:] = 0
    t.numpy()[:] = 0
    assert_array_equal(np.asarray(t), GRID)


def test_a_dtype_is_converted_to_in_one_rounding():
    assert ga.tensor([1 + 2**-11 + 2**-30], "float16").item() == 1 + 2**-10
    assert ga.tensor([1e40]).item() == np.inf


def test_strides_count_elements_and_an_empty_axis_counts_as_one():
    assert ga.tensor(GRID).strides == (12, 4, 1)
    assert ga.tensor(np.zeros((2, 0, 3))).strides == (3, 3, 1)
    assert ga.tensor(GRID).transpose(0, -1).strides == (1, 4, 12)
    assert ga.tensor(GRID)[:, :1].expand(5, -1, 7, -1).strides == (0, 12, 0, 1)


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((), (1, 1, 1, 1)), ((5, 6), (1, 1, 5, 6)), ((2, 3, 4, 5, 6), (3, 4, 5, 6))],
)
def test_image_sizes_are_the_last_four_axes(shape, sizes):
    t = ga.tensor(np.zeros(shape))
    assert (t.batch, t.channels, t.height, t.width) == sizes


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
def test_random_views_read_as_numpy_s(dtype):
    pick = random.Random(0)
    for size in pick.choices([1, 7, 24, 120, 240], k=150):
        array = np.arange(size).astype(dtype).reshape(random_shape(pick, size))
        view, expected = random_view(pick, ga.tensor(array), array, steps=5)
        assert_array_equal(view.numpy(), expected, strict=True)


def test_views_cost_no_dispatch_and_see_writes(counted):
    t = ga.tensor(GRID)
    with counted() as used:
        view = t.permute(2, 0, 1).reshape(4, -1)[1:, ::2].expand(2, 3, 3)
        assert t.contiguous() is t
    assert used.dispatches == 0
    ga.relu6(t, out=t)
    expected = np.minimum(GRID, 6).transpose(2, 0, 1).reshape(4, -1)[1:, ::2]
    assert_array_equal(view.numpy(), [expected, expected])


@pytest.mark.parametrize(
    "duplicate",
    [
        ga.tensor,
        ga.Tensor.clone,
        copy.copy,
        copy.deepcopy,
        lambda t: t.astype("float32"),
        lambda t: pickle.loads(pickle.dumps(t)),
    ],
)
def test_a_copy_does_not_see_later_writes(duplicate):
    t = ga.tensor(GRID)
    other = duplicate(t.permute(2, 1, 0))
    ga.relu6(t, out=t)
    assert_array_equal(other.numpy(), GRID.T)


def test_a_tensor_made_from_a_tensor_is_row_major():
    made = ga.tensor(ga.tensor(GRID).permute(2, 1, 0), "float16")
    assert (made.strides, made.dtype) == ((6, 2, 1), "float16")


def test_a_pointwise_result_keeps_its_input_s_memory_order(counted):
    view = ga.tensor(np.ones((2, 3, 4, 5))).permute(0, 2, 3, 1)
    with counted() as used:
        results = [ga.relu(view), 2 * view, ga.prelu(view, np.ones(3), axis=-1), view.clone()]
    assert used.dispatches == len(results)
    assert {y.strides for y in results} == {view.strides}


def test_augmented_assignment_rebinds_and_leaves_the_tensor_alone():
    t = original = ga.tensor([1.0, 2.0])
    t += 1
    t *= 2
    assert_array_equal(t.numpy(), [4, 6])
    assert_array_equal(original.numpy(), [1, 2])


def test_a_tensor_acts_as_a_python_sequence_and_number():
    t = ga.tensor([[1.5, 0.0], [3.0, 4.0]])
    assert len(t) == 2
    assert [float(x) for row in t for x in row] == [1.5, 0, 3, 4]
    assert (int(t[0, 0]), bool(t[0, 1]), bool(t[1, 1])) == (1, False, True)
