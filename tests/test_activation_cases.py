"""Inputs that broke other libraries, and PyTorch's slopes at the kinks."""

import numpy as np
import pytest

import gpuact as ga
from gpuact._ops.catalogue import CATALOGUE

INF, NAN = np.inf, np.nan


def slope(act, **saved):
    ((kind, values),) = saved.items()
    return act.backward(ga.tensor(np.ones(len(values))), **{kind: ga.tensor(values)}).numpy()


def floats(*values):
    return np.array(values, np.float32)


def test_tanh_saturates():
    assert ga.tanh(floats(44, 45, 1e30)).numpy().tolist() == [1, 1, 1]


def test_softplus_does_not_overflow():
    steep = ga.activation("softplus", beta=5)
    assert ga.softplus(floats(100)).numpy() == [100]
    assert steep(floats(20)).numpy() == [20]
    assert slope(steep, input=floats(20)) == [1]


def test_tails_are_kept():
    assert ga.sigmoid(np.array([-8], np.float16)).numpy() == np.float16(3.354e-4)
    np.testing.assert_allclose(ga.silu(floats(-87.5)).numpy(), -8.73e-37, rtol=1e-3)


@pytest.mark.parametrize("name", ["relu", "relu6"])
def test_max_does_not_swallow_nan(name):
    assert np.isnan(ga.activation(name)(floats(NAN)).numpy())


def test_nan_survives_a_fused_chain_of_every_activation():
    acts = [ga.activation(name) for name in CATALOGUE if name != "threshold"]

    def chain(x):
        for act in acts:
            x = act(x)
        return x

    assert np.isnan(ga.compile(chain)(ga.tensor(floats(NAN))).numpy())


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("silu", [0, INF]),
        ("mish", [0, INF]),
        ("gelu", [0, INF]),
        ("hardswish", [0, INF]),
        ("softsign", [-1, 1]),
    ],
)
def test_infinity_gives_the_limit_where_pytorch_gives_nan(name, limits):
    assert ga.activation(name)(floats(-INF, INF)).numpy().tolist() == limits


def test_the_branch_not_taken_puts_no_nan_in_a_gradient():
    assert slope(ga.activation("elu"), input=floats(300)) == [1]


def test_a_negative_slope_cannot_be_read_from_the_output():
    act = ga.activation("leaky_relu", negative_slope=-2)
    with pytest.raises(ga.GpuactError, match="input="):
        slope(act, output=floats(2, 1))
    assert slope(act, input=floats(-1, 1)).tolist() == [-2, 1]


@pytest.mark.parametrize("bound", [1000015, 1000025, 3e38, INF])
def test_each_clip_bound_gives_its_own_result(bound):
    y = ga.activation("clip", min=-bound, max=bound)(floats(-INF, 0, INF)).numpy()
    np.testing.assert_array_equal(y, floats(-bound, 0, bound))


# Slopes from PyTorch 2.13.
KINKS = [
    ("relu", {}, [0], [0]),
    ("relu1", {}, [-1, 1], [0, 0]),
    ("relu6", {}, [0, 6], [0, 0]),
    ("leaky_relu", {"negative_slope": 0.25}, [0], [0.25]),
    ("elu", {"alpha": 0.5}, [0], [0.5]),
    ("selu", {}, [0], [1.7580993]),
    ("celu", {"alpha": 2}, [0], [1]),
    ("hardsigmoid", {}, [-3, 3], [0, 0]),
    ("hardswish", {}, [-3, 3], [0, 1]),
    ("hardtanh", {"min_val": -0.3, "max_val": 2}, [-0.3, 2], [0, 0]),
    ("clip", {"min": -0.3, "max": 2}, [-0.3, 2], [1, 1]),
    ("clip", {"min": 2, "max": 1}, [1, 1.5, 2], [0, 0, 0]),
    ("hardshrink", {}, [-0.5, 0.5], [0, 0]),
    ("softshrink", {}, [-0.5, 0.5], [0, 0]),
    ("threshold", {"threshold": 0.3, "value": 9}, [0.3], [0]),
    ("softplus", {"threshold": 1}, [1], [0.7310586]),
    ("abs", {}, [0], [0]),
    ("sign", {}, [0], [0]),
    ("sqrt", {}, [0], [INF]),
    ("log", {}, [0], [INF]),
]


@pytest.mark.parametrize(("name", "params", "x", "expected"), KINKS)
def test_the_slope_at_a_kink_is_pytorchs(name, params, x, expected):
    act = ga.activation(name, **params)
    np.testing.assert_allclose(slope(act, input=floats(*x)), expected, rtol=2e-7)
    if act.grad_from == "output":
        np.testing.assert_allclose(slope(act, output=act(floats(*x)).numpy()), expected, rtol=2e-7)
