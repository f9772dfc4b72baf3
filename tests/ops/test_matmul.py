"""Matrix products and `linear`, against float64."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from tests.ops.operands import in_any_layout, small_integers


def check_random_products(seed, count, sizes=(1, 2, 3, 4, 8, 9, 16, 17, 63, 64, 65, 129)):
    pick = random.Random(seed)
    for _ in range(count):
        rows, depth, columns = pick.choices(sizes, k=3)
        left, right = pick.choice([((), ()), ((), ()), ((3,), ()), ((2, 1), (3,)), ((), (2,))])
        dtypes = pick.choices(["float32", "float32", "float16"], k=2)
        a = small_integers(pick, (*left, rows, depth), dtypes[0])
        b = small_integers(pick, (*right, depth, columns), dtypes[1])
        found = in_any_layout(pick, a) @ in_any_layout(pick, b)
        expected = (a.astype(np.float64) @ b).astype(max(dtypes))
        assert_array_equal(found.numpy(), expected, strict=True)


def test_random_shapes_layouts_and_dtypes(both_kernel_families):
    check_random_products(0, 8)


def test_products_past_the_binding_limit(small_bindings):
    check_random_products(1, 3, sizes=(129, 131))


@pytest.mark.parametrize(
    ("left", "right"),
    [((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,)), ((3, 0), (0, 2)), ((0, 2, 3), (3, 4))],
)
def test_vectors_and_empty_axes_follow_numpy(left, right):
    a, b = (small_integers(random.Random(0), shape) for shape in (left, right))
    assert_array_equal(ga.matmul(a, b).numpy(), a @ b, strict=True)


@pytest.mark.parametrize("shapes", [((), ()), ((17,), (5,))])
def test_a_dot_product_of_100000_ones(both_kernel_families, shapes):
    left, right = shapes
    assert_array_equal((ga.tensor(np.ones((*left, 10**5))) @ np.ones((10**5, *right))).numpy(), 1e5)


def test_the_longest_depth_of_one_kernel(both_kernel_families):
    assert_array_equal((ga.tensor(np.ones((17, 16384))) @ np.ones((16384, 5))).numpy(), 16384)


def test_a_product_large_enough_for_the_largest_tiles(both_kernel_families):
    a, b = (small_integers(random.Random(0), shape) for shape in ((1501, 19), (19, 1419)))
    assert_array_equal(ga.matmul(a, b).numpy(), a @ b)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_and_infinity_reach_only_their_own_rows_and_columns(both_kernel_families):
    a, b = np.ones((19, 7), np.float32), np.ones((7, 10), np.float32)
    a[3, 0], a[18, 6], b[6, 9], b[0, 4] = np.nan, np.inf, -np.inf, np.inf
    assert_array_equal(ga.matmul(a, b).numpy(), (a[:, :, None] * b).sum(1))


def test_linear_with_bias_and_activation_is_one_dispatch(both_kernel_families, counted):
    normal = np.random.default_rng(0).standard_normal
    x, weight, bias = (normal(shape, np.float32) for shape in ((2, 11, 300), (13, 300), (13,)))
    with counted() as used:
        y = ga.linear(x, weight, bias, ga.activation("leaky_relu", negative_slope=0.1))
    exact = x.astype(np.float64) @ weight.T + bias
    assert used.dispatches == 1
    assert_allclose(y.numpy(), np.where(exact > 0, exact, 0.1 * exact), 0, 1e-4)


def test_a_float16_layer_rounds_only_its_result():
    x, weight = np.full((1, 4), 200, np.float16), np.full((1, 4), 100, np.float16)
    y = ga.linear(x, weight, np.float16([-60_000]), "relu")
    assert (y.dtype, y.item()) == ("float16", 20_000)
