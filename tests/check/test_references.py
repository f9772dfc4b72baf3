"""The float64 references against mpmath, written again from the textbook formulas."""

import mpmath as mp
import numpy as np
import pytest

from gpuact._check.cases import Case, cases_for
from gpuact._check.references import REFERENCES
from gpuact._ops.catalogue import CATALOGUE

pytestmark = pytest.mark.no_adapter


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def clamp(x, low, high):
    return min(max(x, low), high)


def single(bound):
    return mp.mpf(float(np.float32(bound)))


def gelu(x, approximate):
    if approximate == "tanh":
        return x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))) / 2
    return x * mp.ncdf(x)


def selu(x):
    # The closed forms of Klambauer et al., "Self-Normalizing Neural Networks".
    one, two = mp.erfc(1 / mp.sqrt(2)), mp.erfc(mp.sqrt(2))
    alpha = -mp.sqrt(2 / mp.pi) / (one * mp.exp(0.5) - 1)
    variance = 2 * two * mp.e**2 + mp.pi * one**2 * mp.e - 2 * (2 + mp.pi) * one * mp.exp(0.5)
    gain = (1 - one * mp.exp(0.5)) * mp.sqrt(2 * mp.pi / (variance + mp.pi + 2))
    return gain * (x if x > 0 else alpha * mp.expm1(x))


TEXTBOOK = {
    "relu": lambda x: max(x, 0),
    "relu1": lambda x: clamp(x, -1, 1),
    "relu6": lambda x: clamp(x, 0, 6),
    "leaky_relu": lambda x, negative_slope: x if x > 0 else negative_slope * x,
    "elu": lambda x, alpha: x if x > 0 else alpha * mp.expm1(x),
    "sigmoid": sigmoid,
    "hardsigmoid": lambda x, alpha, beta: clamp(x / round(1 / alpha) + beta, 0, 1),
    "hardswish": lambda x: x * clamp(x + 3, 0, 6) / 6,
    "softplus": lambda x, beta, threshold: (
        x if beta * x > threshold else mp.log1p(mp.exp(beta * x)) / beta
    ),
    "mish": lambda x: x * mp.tanh(mp.log1p(mp.exp(x))),
    "tanh": mp.tanh,
    "scaled_tanh": lambda x, a, b: a * mp.tanh(b * x),
    "gelu": gelu,
    "silu": lambda x: x * sigmoid(x),
    "swish": lambda x, alpha: x * sigmoid(alpha * x),
    "selu": selu,
    "celu": lambda x, alpha: max(x, 0) + min(0, alpha * mp.expm1(x / alpha)),
    "hardtanh": lambda x, min_val, max_val: clamp(x, single(min_val), single(max_val)),
    "clip": lambda x, min, max: x if min is None else clamp(x, single(min), single(max)),
    "softsign": lambda x: x / (1 + abs(x)),
    "logsigmoid": lambda x: mp.log(sigmoid(x)),
    "tanhshrink": lambda x: x - mp.tanh(x),
    "hardshrink": lambda x, lambd: x if abs(x) > single(lambd) else 0,
    "softshrink": lambda x, lambd: mp.sign(x) * max(abs(x) - single(lambd), 0),
    "threshold": lambda x, threshold, value: x if x > single(threshold) else value,
    "abs": abs,
    "exp": mp.exp,
    "log": lambda x: mp.log(x) if x > 0 else mp.nan,
    "sqrt": lambda x: mp.sqrt(x) if x > 0 else mp.nan,
    "erf": mp.erf,
    "sign": mp.sign,
    "atan": mp.atan,
}

# None of these is a kink. 0.07 and 0.071 lie either side of tanhshrink's change of formula.
SIZES = [1e-30, 1e-12, 1e-5, 0.003, 0.07, 0.071, 0.4, 0.999, 1.7, 2.9999, 3.1, 5.5, 9.9, 13, 25, 87]
POINTS = np.array(SIZES + [-size for size in SIZES], np.float32).astype(np.float64)


def test_every_activation_has_a_reference():
    assert REFERENCES.keys() == CATALOGUE.keys()


@pytest.mark.parametrize("case", cases_for(TEXTBOOK), ids=str)
def test_value_and_slope_agree_with_mpmath(case):
    def exact(x):
        return mp.mpf(TEXTBOOK[case.name](x, **case.params))

    with mp.workdps(150):
        step = mp.mpf(10) ** -50
        values = [float(exact(mp.mpf(x))) for x in POINTS]
        slopes = [float((exact(x + step) - exact(x - step)) / (2 * step)) for x in POINTS.tolist()]
    np.testing.assert_allclose(case.value(POINTS), values, rtol=1e-12, atol=1e-60)
    real = ~np.isnan(values)
    np.testing.assert_allclose(case.slope(POINTS)[real], np.array(slopes)[real], 1e-12, 1e-14)


@pytest.mark.parametrize("case", cases_for(), ids=str)
def test_the_value_at_infinity_is_the_limit(case):
    far = case.value(np.array([-1e100, 1e100]))
    still_growing = np.abs(far) > 100
    limits = np.where(still_growing, np.copysign(np.inf, far), far)
    np.testing.assert_array_equal(case.value(np.array([-np.inf, np.inf])), limits)


def test_nan_in_is_nan_out_even_where_a_comparison_would_drop_it():
    case = Case.of("threshold", threshold=0, value=1)
    assert np.isnan([case.value(np.array([np.nan])), case.slope(np.array([np.nan]))]).all()
