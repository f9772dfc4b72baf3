import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga

X = np.arange(24, dtype="float32").reshape(2, 3, 4)
ROWS, GRID = np.array([True, False, True]), X[0] % 3 == 1
KEYS = {
    "whole": (X % 5 == 0,),
    "none true": (X < 0,),
    "leading": (X[..., 0] > 6,),
    "trailing": (..., GRID),
    "middle": (slice(None, None, -1), ROWS),
    "beside an integer": (1, None, ROWS, slice(1, 3)),
    "apart from an integer": (0, slice(None), GRID[0]),
    "with indices": ([1, 0], ROWS),
    "0-d true": (np.array(True),),
    "0-d false": (slice(None), np.array(False)),
}


def on_device(key):
    return tuple(ga.asarray(item) if isinstance(item, np.ndarray) else item for item in key)


@pytest.mark.parametrize("placed", [on_device, tuple], ids=["tensor", "array"])
@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_reads_and_writes_agree_with_numpy(key, placed):
    t, expected = ga.asarray(X), X.copy()
    assert_array_equal(t[placed(key)].numpy(), X[key], strict=True)
    for value in (-1, X[key] + 100, X[key][(0,) * (X[key].ndim - 1)] if X[key].size else 7):
        t[placed(key)] = expected[key] = value
        assert_array_equal(t.numpy(), expected)


def test_a_tuple_inside_a_key_is_an_array():
    t, expected = ga.asarray(X), X.copy()
    for key in ((..., (0, 2)), ((0, 1), (1, 2)), (0, (True, False, True)), (0, ())):
        assert_array_equal(t[key].numpy(), expected[key], strict=True)
        t[key] = expected[key] = -1
        assert_array_equal(t.numpy(), expected)


def test_pytorch_s_tensors_index():
    torch = pytest.importorskip("torch")
    for index in ([1, 0, 1], [False, True]):
        assert_array_equal(ga.asarray(X)[torch.tensor(index)].numpy(), X[index], strict=True)


def test_python_bools_are_masks():
    t = ga.asarray(X)
    assert (t[True].shape, t[False].shape, t[[False, True]].shape) == (
        (1, 2, 3, 4),
        (0, 2, 3, 4),
        (1, 3, 4),
    )


def test_writing_one_value_needs_no_count_and_so_compiles():
    @ga.compile
    def rectify(t):
        t[t < 0] = 0

    t = ga.asarray([-1.0, 2.0, -np.inf])
    assert rectify.explain(t).dispatches == 1
    rectify(t)
    assert t.tolist() == [0, 2, 0]
    with pytest.raises(ga.GpuactError, match=r"size depends on the data.*ga\.where"):
        ga.compile(lambda t: t[t > 0])(t)


def test_gradients_pass_through_masks():
    def loss(x):
        x[x < -5] = 0
        x[x < 0] *= 3
        return (x[x != 2] * x.max()).sum()

    assert ga.grad(loss)(ga.asarray([-9.0, -1.0, 2.0, 4.0])).tolist() == [0, 12, 0, 5]


@pytest.mark.parametrize("placed", [on_device, tuple], ids=["tensor", "array"])
@pytest.mark.parametrize("key", [(ROWS,), (..., GRID.T), (X[None] > 0,), (np.array([True]),)])
def test_a_mask_of_the_wrong_shape_is_an_index_error_and_changes_nothing(key, placed):
    t = ga.asarray(X)
    for attempt in (lambda: t[placed(key)], lambda: t.__setitem__(placed(key), 0)):
        with pytest.raises(IndexError, match=r"does not match|Too many") as caught:
            attempt()
        assert isinstance(caught.value, ga.GpuactError)
    assert_array_equal(t.numpy(), X)


def test_too_few_values_for_a_mask_change_nothing():
    t = ga.asarray(X)
    with pytest.raises(ValueError, match="does not broadcast"):
        t[t > 20] = [1, 2]
    assert_array_equal(t.numpy(), X)
