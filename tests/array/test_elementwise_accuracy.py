"""A smaller `gpuact check` of the functions besides activations, and proof that it can fail."""

import numpy as np
import pytest

import gpuact as ga
from gpuact._api.array import elementwise
from gpuact._check import report
from gpuact._check.exhaustive import BLOCK_SIZE, block_inputs, judge_block
from gpuact._check.function_sweep import sweep_function
from gpuact._check.functions import FUNCTION_CASES
from gpuact._check.guarantee import Worst

SAMPLES = 1 << 14


@pytest.mark.parametrize("name", FUNCTION_CASES)
def test_values_slopes_and_special_values_meet_the_guarantee(name):
    result = sweep_function(FUNCTION_CASES[name], SAMPLES)
    assert result.passed, report.row(result)


@pytest.mark.no_adapter
def test_every_function_that_computes_a_float_is_checked():
    families = ("bitwise", "logical", "is", "less", "greater")
    others = {"equal", "not_equal", "signbit", "positive", "real", "imag", "conj"}
    computing = {name for name in elementwise.__all__ if not name.startswith(families)} - others
    assert computing <= FUNCTION_CASES.keys()


@pytest.mark.parametrize(
    ("name", "naive", "fault"),
    [
        ("hypot", lambda a, b: ga.sqrt(a * a + b * b), "float32"),
        ("nextafter", lambda a, b: ga.maximum(a, ga.minimum(a, b)), "float16"),
        ("negative", lambda x: 0 - x, "special_faults"),
        ("square", lambda x: x * (ga.floor(x) + (x - ga.floor(x)) * 2), "slope"),
    ],
)
def test_a_naive_function_fails(name, naive, fault):
    found = getattr(sweep_function(FUNCTION_CASES[name], SAMPLES, naive), fault)
    assert found if fault == "special_faults" else not found.passed


@pytest.mark.no_adapter
@pytest.mark.parametrize(("name", "ulps"), [("sin", 5), ("floor", 1)])
def test_the_exhaustive_sweep_finds_one_wrong_result(name, ulps):
    case = FUNCTION_CASES[name]
    x = block_inputs(int(np.float32(1e6).view(np.uint32)) // BLOCK_SIZE)[: 1 << 17]
    got = case.value(x).astype(np.float32)
    assert judge_block(case, x, got, Worst()).passed
    got[100_001] += ulps * np.spacing(got[100_001])
    worst = judge_block(case, x, got, Worst())
    assert (worst.passed, worst.at) == (False, x[100_001])
