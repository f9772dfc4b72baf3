"""The error measure itself: it must count ULP correctly, and fail every result out of bounds."""

import numpy as np
import pytest

from gpuact._check.cases import Case
from gpuact._check.guarantee import FLOAT16, FLOAT32, SLOPE

pytestmark = pytest.mark.no_adapter

INF, NAN = np.inf, np.nan
LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("measure", "got", "truth", "error"),
    [
        (FLOAT32, 1 + 3 * 2.0**-23, 1, 3),
        (FLOAT32, 1, 1 - 2.0**-24, 1),
        (FLOAT32, -6, -6 - 2.0**-22, 0.5),
        (FLOAT32, 0, 2.0**-121, 0),
        (FLOAT32, 0, 2.0**-120, 2**23),
        (FLOAT32, 2.0**-119, 0, 2**24),
        (FLOAT32, NAN, NAN, 0),
        (FLOAT32, NAN, 1, INF),
        (FLOAT32, 0, NAN, INF),
        (FLOAT32, INF, NAN, INF),
        (FLOAT32, INF, INF, 0),
        (FLOAT32, INF, 1e39, 0),
        (FLOAT32, INF, LARGEST, 1),
        (FLOAT32, -INF, INF, INF),
        (FLOAT32, LARGEST, INF, INF),
        (FLOAT32, LARGEST, 2.0**129, 2**24 + 1),
        (FLOAT16, 0, 2.0**-24, 1),
        (FLOAT16, INF, 65520, 0.5),
        (FLOAT16, 65504, 65536, 1),
        (SLOPE, 0.25, 0.5, 0.25),
        (SLOPE, 101, 100, 0.01),
    ],
)
def test_error_is_counted_in_units_of_the_true_value(measure, got, truth, error):
    assert measure.errors(np.array([got], np.float32), np.array([truth], np.float64)) == [error]


def test_the_allowance_for_a_scaled_argument_covers_its_rounding_and_no_more():
    case = Case.of("swish", alpha=1.702)
    x = np.array([-40], np.float32)

    def passes(shift, scales_x):
        got = case.value(x.astype(np.float64) * (1 + shift)).astype(np.float32)
        return FLOAT32.worst(x, got, case.value, scales_x).passed

    assert passes(2.0**-24, scales_x=True)
    assert not passes(2.0**-24, scales_x=False)
    assert not passes(2.0**-22, scales_x=True)


def test_default_parameters_get_no_allowance():
    assert not Case("swish").scales_x
