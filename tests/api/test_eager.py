"""What eager calls compile, and tensors past the device's limits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga


def test_each_class_of_access_compiles_once(fresh_device, counted):
    def contiguous(t, slope):
        return ga.leaky_relu(t, slope)

    def strided(t, slope):
        return ga.leaky_relu(t[1:, :: t.shape[0] % 3 + 2], slope)

    def in_place(t, slope):
        return ga.leaky_relu(t, slope, out=t)

    for call in (contiguous, strided, in_place):
        with counted() as used:
            for index, shape in enumerate([(4, 8), (5, 7), (3, 9, 11), (301, 1003), (6, 5, 4, 3)]):
                call(ga.tensor(np.ones(shape)), 0.1 * index)
        assert used.pipelines_compiled == 1, call


def test_a_bias_compiles_once_if_its_rows_are_whole_vec4s_and_once_if_not(fresh_device, counted):
    with counted() as used:
        for length in range(2, 30):
            x, bias = np.ones((length + 1, length)), np.arange(length, dtype=np.float32)
            assert_array_equal((ga.tensor(x) + ga.tensor(bias)).numpy(), x + bias)
    assert used.pipelines_compiled == 2


def test_a_new_scalar_compiles_nothing(fresh_device, counted):
    t = ga.tensor([1.0, 2.0])
    with counted() as used:
        results = [t * scale for scale in range(300)]
    assert used.pipelines_compiled == 1
    assert_array_equal([y.numpy() for y in results], np.outer(range(300), [1, 2]))


def test_parameters_are_never_stale_nor_pasted_into_source():
    t = ga.tensor([2e6, np.inf])
    for bound in (1000015, 1000025, 3e38, np.inf):
        expected = np.minimum(np.float32([2e6, np.inf]), np.float32(bound))
        assert_array_equal(ga.clip(t, -bound, bound).numpy(), expected)


def test_equal_scalars_of_different_kinds_are_not_confused():
    one, whole = ga.tensor([1.0]), ga.tensor([1])
    assert [(one / zero).item() for zero in (0.0, -0.0)] == [np.inf, -np.inf]
    assert [(whole * two).dtype for two in (2, 2.0)] == ["int64", "float32"]


def test_a_transposed_input():
    y = ga.elu(ga.tensor([[-1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]).transpose(0, 1))
    assert_allclose(y.numpy(), [[np.expm1(-1), 4], [2, 5], [3, 6]], 1e-6)


def test_a_float16_length_that_is_no_multiple_of_four():
    assert_array_equal(ga.relu(np.float16([-1, 2, 3])).numpy(), np.float16([0, 2, 3]), strict=True)


OPS = {
    "relu": ga.relu,
    "arithmetic": lambda t: 1 - t * t,
    "prelu": lambda t: ga.prelu(t, [0.5]),
    "softmax": ga.softmax,
    "layer_norm": lambda t: ga.layer_norm(t, t.shape[-1]),
    "sum": lambda t: t.sum(1, keepdims=True),
    "max": lambda t: t.max(1, keepdims=True),
    "matmul": lambda t: t @ np.ones((t.shape[1], t.shape[1])),
    "astype": lambda t: t.astype("float16"),
    "compiled": ga.compile(lambda t: ga.tanh(t) + 1),
    "gradient": ga.grad(lambda t: (t * t).sum()),
    "backward": lambda t: ga.activation("tanh").backward(t, output=t),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_on_a_view_with_an_offset_is_the_op_on_those_elements(name):
    values = np.random.default_rng(0).normal(size=(5, 3))
    expected = OPS[name](ga.tensor(values[2:])).numpy()
    assert_allclose(OPS[name](ga.tensor(values)[2:]).numpy(), expected, 1e-6)


@pytest.mark.parametrize("name", OPS)
def test_an_op_on_an_empty_tensor_is_empty_and_costs_nothing(name, counted):
    with counted() as used:
        assert OPS[name](ga.tensor(np.zeros((0, 1)))).numpy().shape == (0, 1)
    assert used.dispatches == 0


def test_relu_past_one_binding_and_past_65535_workgroups():
    t = ga.tensor(np.ones(33_554_433, np.float32))
    assert (ga.relu(t).numpy() == 1).all()
    ga.leaky_relu(-t, 0.5, out=t)
    assert (t.numpy() == -0.5).all()


def check_maxima_of_rows(count):
    rows = ga.tensor(np.arange(count, dtype=np.float32) % 1000)[:, None].expand(-1, 9)
    assert_array_equal(rows.max(1).numpy(), np.arange(count) % 1000)


def test_more_than_65535_workgroups_of_rows():
    check_maxima_of_rows(2_200_000)


def test_rows_that_share_a_workgroup_take_several_dispatches(
    both_kernel_families, monkeypatch, counted
):
    # A lower limit, as 65,535 workgroups with barriers take some software adapters minutes.
    monkeypatch.setattr("gpuact._kernels.shader.MAX_WORKGROUPS", 7)
    with counted() as used:
        check_maxima_of_rows(1237)
    assert used.dispatches > 5


def test_views_reductions_and_broadcasts_past_the_binding_limit(small_bindings):
    values = np.random.default_rng(0).integers(-9, 9, (190, 211)).astype(np.float32)
    t = ga.tensor(values)
    assert_array_equal(t.permute(1, 0).numpy(), values.T)
    assert_array_equal((t[::-1] + t[7]).numpy(), values[::-1] + values[7])
    for axis in (0, 1, None):
        assert_array_equal(t.sum(axis).numpy(), values.sum(axis))


def test_threads_that_loop_and_read_back_each_get_their_own_values():
    def loop(number):
        return {ga.relu(np.full(1000, number + 0.0)).numpy().sum() for _ in range(50)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(loop, range(4))) == [{1000 * number} for number in range(4)]
