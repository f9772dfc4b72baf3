"""Arithmetic, comparisons and casts, on floats and integers, against NumPy."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._api.tensor import call
from gpuact._ops import pointwise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = [0, 1e-20, 0.1, 0.5, 1, 1.5, 2, 3, 7.5, 10, 1e4, 2.0**24 + 2, 1e20, 3e38, np.inf]
FLOATS = np.float32([*SIZES, *np.negative(SIZES[1:]), np.nan])
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def integers(dtype):
    """The edges of the type, small numbers, and random ones of every bit length."""
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    drawn = random.integers(-(2**63), 2**63, 60) >> random.integers(0, 63, 60)
    edges = [limits.min, limits.max, 2**31, 2**32, 2**32 + 1, -(2**32), *range(-3, 4)]
    return np.concatenate([edges, drawn]).astype(dtype)


def _named(*arguments):
    return pointwise.apply(arguments[-1], *arguments[:-1])


def apply(name, *arrays):
    """Calls an elementwise op by its name in the catalogue, so it needs no public function."""
    return call(_named, arrays, (name,)).numpy()


def assert_floats_match(found, expected, ulps):
    assert_allclose(found, expected.astype(np.float32), ulps * 2.0**-23, 2.0**-120)


@pytest.mark.parametrize(
    ("ours", "numpy", "ulps"),
    [
        (operator.add, np.add, 0),
        (operator.sub, np.subtract, 0),
        (operator.mul, np.multiply, 0),
        (operator.truediv, np.divide, 2.5),
        (ga.maximum, np.maximum, 0),
        (ga.minimum, np.minimum, 0),
        (ga.pow, np.power, 8),
    ],
)
def test_every_pair_of_special_floats(ours, numpy, ulps):
    found = ours(ga.tensor(FLOATS)[:, None], FLOATS).numpy()
    assert_floats_match(found, numpy(FLOATS.astype(np.float64)[:, None], FLOATS), ulps)


@pytest.mark.parametrize("exponent", [2, 3, -1, -2, 0, 0.5, 1 / 3, 11])
def test_powers_by_a_number(exponent):
    exact = np.power(FLOATS.astype(np.float64), np.full(FLOATS.shape, exponent, np.float32))
    assert_floats_match((ga.tensor(FLOATS) ** exponent).numpy(), exact, 8)


@pytest.mark.parametrize("values", [FLOATS, integers(np.int64)], ids=["float", "int"])
def test_comparisons(values):
    column = ga.tensor(values)[:, None]
    for compare in COMPARISONS:
        expected = compare(values[:, None], values)
        assert_array_equal(compare(column, values).numpy(), expected, strict=True)


def test_a_number_is_compared_as_numpy_2_compares_it():
    assert (ga.tensor([0.1], "float16") == 0.1).item()
    assert (ga.tensor([200], "uint8") < 300).item()
    assert (ga.tensor([200], "uint8") > -1).item()


def test_where_takes_nothing_from_the_branch_not_chosen():
    x = ga.tensor(FLOATS)
    assert_array_equal(ga.where(x > 0, ga.sqrt(x) * 0 + 1, -1.0).numpy()[15:], -1)
    expected = np.where([[True], [False]], FLOATS, 7)
    assert_array_equal(ga.where([[np.nan], [0.0]], x, 7).numpy(), expected)
    assert_array_equal(ga.where(False, 7, x).numpy(), FLOATS)


def test_numbers_and_arrays_work_on_either_side():
    t, array = ga.tensor([1.0, 4.0]), np.float32([2, 2])
    results = [2 - t, 2 / t, 2**t, -t, array - t, np.float64(2) * t, t + [1, 2], t + 10**400]  # noqa: RUF005
    expected = [[1, -2], [2, 0.5], [2, 16], [-1, -4], [1, -2], [2, 8], [2, 6], [np.inf] * 2]
    assert all(isinstance(y, ga.Tensor) for y in results)
    assert_allclose([y.numpy() for y in results], expected, 3e-7)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float16", 0.5, "float16"),
        ("float16", np.float32([1]), "float32"),
        ("float16", np.int64([1]), "float16"),
        ("int32", 2, "int32"),
        ("int32", 0.5, "float32"),
        ("uint8", np.int64([1]), "int64"),
        ("bool", 2, "int64"),
    ],
)
def test_the_dtype_of_a_mixed_op(left, right, result):
    product = ga.tensor([1], left) * right
    assert (product.dtype, product.item()) == (result, right)


def test_float16_arithmetic_rounds_each_result_once():
    a, b = np.random.default_rng(0).normal(0, 200, (2, 1001)).astype(np.float16)
    for run in (lambda f: f, ga.compile):
        found = run(lambda a, b: a * b - a)(ga.tensor(a), ga.tensor(b))
        assert_array_equal(found.numpy(), a * b - a, strict=True)


@pytest.mark.parametrize(
    ("name", "numpy"),
    [
        ("add", np.add),
        ("subtract", np.subtract),
        ("multiply", np.multiply),
        ("divide", lambda a, b: (a - np.fmod(a, b)) // b),
        ("fmod", np.fmod),
        ("remainder", np.remainder),
        ("maximum", np.maximum),
        ("minimum", np.minimum),
    ],
)
def test_int64_arithmetic_keeps_all_64_bits(name, numpy):
    values = integers(np.int64)
    assert_array_equal(apply(name, values[:, None], values), numpy(values[:, None], values))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_narrow_integers_wrap_after_each_op(dtype):
    values = integers(dtype)
    found = ga.compile(lambda a: ga.maximum(a * a - a, 5))(values)
    assert_array_equal(found.numpy(), np.maximum(values * values - values, 5), strict=True)


def test_integer_powers_and_signs():
    values, powers = integers(np.int64), np.arange(70)
    assert_array_equal(apply("pow", values[:, None], powers), values[:, None] ** powers)
    for name, numpy in (("abs", np.abs), ("sign", np.sign), ("negate", np.negative)):
        assert_array_equal(apply(name, values), numpy(values))


@pytest.mark.parametrize(("name", "numpy"), [("fmod", np.fmod), ("remainder", np.remainder)])
def test_float_remainders_are_exact(name, numpy):
    assert_floats_match(apply(name, FLOATS[:, None], FLOATS), numpy(FLOATS[:, None], FLOATS), 0)


@pytest.mark.parametrize(
    ("name", "ulps"), [("sin", 3), ("cos", 3), ("floor", 0), ("ceil", 0), ("round", 0)]
)
def test_one_input_functions_on_floats_of_every_size(name, ulps):
    drawn = np.random.default_rng(0).integers(0x00800000, 0x7F800000, 100_000, np.uint32)
    near_roots = np.float32(np.pi / 2 * np.arange(-1000, 1000))
    values = np.concatenate([FLOATS, drawn.view(np.float32), near_roots])
    assert_floats_match(apply(name, values), getattr(np, name)(values.astype(np.float64)), ulps)


@pytest.mark.parametrize(
    ("values", "dtypes"),
    [
        (FLOATS, ["float16", "bool"]),
        (np.float32([-2.9, -0.5, 0.5, 2.9, 2.0**31, -(2.0**40) - 2**20, 2.0**62]), ["int64"]),
        (np.float16([0.9, 1.5, 255]), ["uint8", "int32", "float32"]),
        (integers(np.int64), ["float32", "float16", "int32", "uint8", "bool"]),
        (integers(np.int32), ["int64"]),
        (np.array([True, False]), ["float16", "int64"]),
    ],
)
def test_casts(values, dtypes):
    for dtype in dtypes:
        found = ga.tensor(values).astype(dtype).numpy()
        assert_array_equal(found, values.astype(dtype), strict=True)
