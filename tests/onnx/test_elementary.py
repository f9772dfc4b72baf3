"""The circular, hyperbolic and logarithmic operators, against float64."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuact._check.guarantee import FLOAT16, FLOAT32
from gpuact._check.inputs import EVERY_FLOAT16
from tests.onnx.small_models import session_of

TRUTHS = {
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
}


def inputs():
    """Floats of every exponent, those near a change of formula, and multiples of π / 2."""
    joints = np.float32([2**-26, 0.29289, 0.41421, 0.5, 0.78, 1, 21.14, 88.7228, 89.416, 2**25])
    near = (joints.view(np.int32)[:, None] + np.arange(-500, 500, dtype=np.int32)).view(np.float32)
    spread = np.arange(0, 2**31, 20011, np.uint32).view(np.float32)
    # The last of these is the float32 that is nearest to a multiple of π / 2.
    angles = np.float32([*(np.arange(5000) * np.pi / 2), 16367173 * 2.0**72])
    sizes = np.concatenate([near.ravel(), spread, angles, np.float32([np.inf, 3.4028235e38])])
    return np.concatenate([sizes, -sizes])


def run(op, x):
    return session_of(f"y = {op}(x)", {"x": x}, opset=29).run(None, {"x": x})[0]


def truth(op, x):
    with np.errstate(all="ignore"):
        return TRUTHS[op](x.astype(np.float64))


@pytest.mark.parametrize("op", TRUTHS)
def test_float32_is_within_4_ulp_and_zeros_keep_their_sign(op):
    x = inputs()
    found = run(op, x)
    worst = FLOAT32.worst(x, found, lambda x: truth(op, x))
    assert worst.passed, worst
    zeros = truth(op, x) == 0
    assert_array_equal(np.signbit(found[zeros]), np.signbit(truth(op, x[zeros])))


@pytest.mark.parametrize("op", ["Tan", "Acos", "Sinh", "Log1p"])
def test_every_float16_is_rounded_once(op):
    worst = FLOAT16.worst(EVERY_FLOAT16, run(op, EVERY_FLOAT16), lambda x: truth(op, x))
    assert worst.passed, worst
