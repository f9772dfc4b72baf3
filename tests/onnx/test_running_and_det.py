"""Running reductions, determinants and their kin, against NumPy in float64 or ONNX Runtime."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from tests.onnx.small_models import check, ints, randoms, session_of


def run(node, x, **options):
    return session_of(f"y = {node}", {"x": x}, opset=29, **options).run(None, {"x": x})[0]


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("length", [5, 300, 1000, 9000])
def test_a_running_product_of_integers_wraps(length):
    x = np.random.default_rng(0).integers(-4, 4, (3, length), np.int32) * 2 + 1
    assert_array_equal(run("CumProd(x, axis)", x, axis=1), x.cumprod(1, dtype=np.int32))


def test_an_exclusive_running_product_in_reverse():
    x = randoms(6, 3)
    expected = [x[row + 1 :].astype(np.float64).prod(0) for row in range(6)]
    assert_allclose(run("CumProd<exclusive=1, reverse=1>(x, axis)", x, axis=0), expected, 1e-6)


@pytest.mark.parametrize(
    "x",
    [
        randoms(40, 3) * 100,
        np.full((70_000, 1), 10_000, np.float32),
        np.float32([[-np.inf, -np.inf, 1, -3e38, 3e38, np.inf, np.inf, 2, np.nan, np.inf]]).T,
    ],
    ids=["wide range", "long", "special values"],
)
def test_log_cum_sum_exp(x):
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x.astype(np.float64))
    assert_allclose(run("LogCumSumExp(x)", x), expected, 4e-6)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("shape", [(1, 1), (3, 50, 3, 3), (70, 70), (0, 2, 2), (2, 0, 0)])
def test_determinants(shape):
    x = randoms(*shape) / np.float32(1 + shape[-1]) ** 0.5
    expected = np.linalg.det(x.astype(np.float64))
    assert_allclose(run("Det(x)", x), expected, 1e-5, 1e-6 * np.abs(expected).max(initial=0))


def test_determinants_that_need_a_pivot_or_have_none():
    swap, cycle, repeated, zero_column, unknown = x = np.float32([np.eye(3)] * 5)
    swap[:], cycle[:] = swap[[1, 0, 2]], cycle[[1, 2, 0]]
    repeated[:] = randoms(2, 3)[[0, 1, 0]]
    zero_column[0, 0], unknown[0, 2] = 0, np.nan
    assert_array_equal(run("Det(x)", x), [-1, 1, 0, 0, np.nan])


@pytest.mark.parametrize(("time", "lengths"), [(0, ints(0, 1, 3, 4, 2)), (1, ints(5, 0, 2, 3))])
def test_reverse_sequence(time, lengths):
    node = f"y = ReverseSequence<time_axis={time}, batch_axis={1 - time}>(x, lengths)"
    check(node, {"x": randoms(4, 5, 3), "lengths": lengths})


@pytest.mark.parametrize("p", [1, 2, 3])
def test_global_lp_pool(p):
    check(f"y = GlobalLpPool<p={p}>(x)", {"x": randoms(2, 3, 4, 5)})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Det(x)", "does not end in a square matrix"),
        ("GlobalLpPool<p=0>(x)", "must be positive"),
        ("LogCumSumExp<axis=2>(x)", "axis"),
        ("ReverseSequence(x, lengths)", "sequence_lens"),
        ("ReverseSequence<time_axis=1>(x, lengths)", "one must be 0 and the other 1"),
    ],
)
def test_bad_input_names_the_node_and_the_cause(node, message):
    with pytest.raises(ga.GpuactError, match=f"{node[:3]}.*{message}"):
        run(node, randoms(2, 3), lengths=ints(1, 3, 0))
