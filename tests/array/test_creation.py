import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga


def same(found, expected):
    assert isinstance(found, ga.Tensor)
    assert_array_equal(found.numpy(), expected, strict=True)


def test_asarray_keeps_a_narrow_type_that_tensor_widens():
    data = np.int8([-128, 127])
    same(ga.asarray(data), data)
    assert ga.tensor(data).dtype == ga.int32
    same(ga.asarray(np.float64([0.1])), np.float32([0.1]))
    assert [ga.asarray(x).dtype for x in (True, 1, 1.0)] == [ga.bool, ga.int64, ga.float32]


def test_asarray_copies_only_when_it_must_or_is_told_to():
    t = ga.asarray([1.0, 2.0])
    assert ga.asarray(t) is ga.asarray(t, ga.float32, copy=False) is t
    ga.asarray(t, copy=True)[0] = 5
    assert t.tolist() == [1, 2]
    for impossible in (
        lambda: ga.asarray(t, ga.int32, copy=False),
        lambda: ga.asarray([1], copy=False),
    ):
        with pytest.raises(ValueError, match="copy is False"):
            impossible()


def test_a_list_of_tensors_stays_on_the_device_and_keeps_its_gradient():
    slope = ga.grad(lambda x: ga.asarray([[x[0], 5.0], [x[1] * 3, x[0]]]).sum())
    assert ga.compile(slope)(ga.ones(2)).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("name", "arguments", "dtype"),
    [
        ("zeros", [(2, 0, 3)], "float32"),
        ("ones", [()], "bool"),
        ("full", [5, -(2**63)], "int64"),
        ("full", [(2, 3), 2.9], "int8"),
        ("full", [(2, 3), [1, 2, 3]], "int8"),
        ("full", [3, math.nan], "float16"),
        ("eye", [3, 4, -1], "float32"),
        ("eye", [2, 2, 2**70], "float32"),
        ("arange", [7], "int64"),
        ("arange", [5, 2], "int64"),
        ("arange", [2**63 - 1, -(2**63), -(2**62) - 1], "int64"),
        ("arange", [250, 256, 2], "uint8"),
    ],
)
def test_each_maker_agrees_with_numpy(name, arguments, dtype):
    if name == "arange":
        expected = np.array(range(*arguments), dtype)
    else:
        expected = getattr(np, name)(*arguments, dtype=dtype)
    same(getattr(ga, name)(*arguments, dtype=dtype), expected)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("arange", (-1, 1, 0.125)),
        ("arange", (0, 1, 0.1)),
        ("arange", (1e30, -1e30, -3e28)),
        ("arange", (0.5, 0.25)),
        ("linspace", (-1, 1, 11)),
        ("linspace", (0, 1, 100_001)),
        ("linspace", (1e-30, 3e38, 7)),
        ("linspace", (5, 1e-20, 4)),
        ("linspace", (2, 3, 1)),
        ("linspace", (2, 2, 3)),
    ],
)
def test_spaced_floats_are_those_of_float64_rounded(name, arguments):
    same(getattr(ga, name)(*arguments), np.float32(getattr(np, name)(*arguments)))


@pytest.mark.parametrize("spaced", [ga.linspace, ga.arange])
def test_the_end_of_a_range_cannot_drop_its_gradient_unnoticed(spaced):
    assert spaced(ga.asarray(1.0), 3).tolist() == spaced(1.0, 3).tolist()
    with pytest.raises(ga.GpuactError, match="lose its gradient"):
        ga.grad(lambda start: spaced(start, 3).sum())(1.0)


def test_the_like_functions_follow_a_tensor():
    t = ga.asarray(np.int8([[1, 2, 3]]))
    same(ga.ones_like(t), np.ones((1, 3), "int8"))
    same(ga.full_like(t, 0.5, dtype=ga.float32), np.full((1, 3), 0.5, "float32"))


def test_triangles_are_zero_even_where_the_matrix_is_not_finite():
    x = np.float32([[[1, math.inf, 3], [math.nan, 5, 6]]])
    for k in (-3, -1, 0, 1):
        same(ga.tril(x, k=k), np.tril(x, k))
        same(ga.triu(x, k=k), np.triu(x, k))


@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_meshgrid(indexing):
    vectors = np.arange(2), np.arange(3), np.arange(4)
    grids = ga.meshgrid(*vectors, indexing=indexing), np.meshgrid(*vectors, indexing=indexing)
    for found, expected in zip(*grids, strict=True):
        same(found, expected)


def test_made_tensors_fuse_and_start_afresh_at_each_call():
    masked = ga.compile(lambda x: ga.tril(x + ga.eye(3)) * ga.linspace(0, 1, 3) + ga.ones_like(x))
    assert masked.explain(ga.zeros((3, 3))).dispatches == 1

    @ga.compile
    def counted(x):
        total = ga.zeros(2)
        total[0] += x
        return total

    assert [counted(ga.asarray(x)).tolist() for x in (1.0, 2.0)] == [[1, 0], [2, 0]]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ga.zeros(2, dtype=ga.float64), TypeError, "Use float32"),
        (lambda: ga.ones(2).astype(float), TypeError, "Use float32"),
        (lambda: ga.zeros(2, order="C"), TypeError, r"'order'.*zeros\(shape"),
        (lambda: ga.zeros((2, -1)), ValueError, "negative"),
        (lambda: ga.zeros((2**20, 2**20)), MemoryError, "limit"),
        (lambda: ga.zeros(2, device="cuda"), TypeError, "ga.devices"),
        (lambda: ga.full(2, 300, dtype=ga.uint8), ValueError, "does not fit"),
        (lambda: ga.arange(300, dtype=ga.uint8), ValueError, "does not fit"),
        (lambda: ga.arange(0, 1, 0), ValueError, "step must not be 0"),
        (lambda: ga.arange(math.inf), ValueError, "finite"),
        (lambda: ga.arange(0, 1, 1e-300), MemoryError, "limit"),
        (lambda: ga.tril([1, 2]), ValueError, "at least two axes"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert isinstance(caught.value, ga.GpuactError)
