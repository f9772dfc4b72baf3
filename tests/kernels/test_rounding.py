"""A driver may cancel terms, fuse multiply-adds and approximate. Results must not change."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._check.functions import FUNCTION_CASES
from gpuact._check.guarantee import FLOAT32
from gpuact._check.pairs import float32_pairs
from gpuact._runtime.pipelines import PipelineCache

A = np.float32([1, 2, np.nan, np.inf, 0, 1 + 2**-12])
B = np.float32([1e8, np.nan, 3, 4, 5, 1 + 2**-12])
FORMULAS = {
    "a - a": lambda a, b: a - a,
    "a / a": lambda a, b: a / a,
    "a + -a": lambda a, b: a + -a,
    "(a + b) - b": lambda a, b: (a + b) - b,
    "b - (b + a)": lambda a, b: b - (b + a),
    "a * b - 1": lambda a, b: a * b - 1,
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_each_fused_op_is_rounded_and_none_is_cancelled(formula):
    with np.errstate(invalid="ignore"):
        assert_array_equal(ga.compile(formula)(A, B), formula(A, B))


def test_softmax_cannot_see_into_a_product_before_it():
    """If x * 0.3 - max became one fused multiply-add, the largest element would not give 0."""
    shader = ga.compile(lambda x: ga.softmax(x * 0.3)).explain(A).wgsl()
    prologue = shader[shader.index("fn prologue") :].partition("}")[0]
    result = prologue.rpartition("return ")[2].strip().rstrip(";")
    assert f"let {result} = opaque(" in prologue


@pytest.fixture
def reciprocal_division(fresh_device, monkeypatch):
    """Makes shaders multiply by a reciprocal, as a GPU may. Each shader must have a division."""
    compile_module, division = PipelineCache._module, "= top / bottom;"

    def as_a_gpu_divides(cache, source):
        assert division in source
        approximate = "= top * opaque(1.0 / bottom, params.zero);"
        return compile_module(cache, source.replace(division, approximate))

    monkeypatch.setattr(PipelineCache, "_module", as_a_gpu_divides)


def test_whole_quotients_are_exact_where_division_goes_through_a_reciprocal(reciprocal_division):
    n = np.arange(1, 2001, dtype=np.float32)
    assert (n * (1 / n) != 1).any()
    assert_array_equal(ga.tensor(7 * n) / ga.tensor(n), 7)


@pytest.mark.parametrize("name", ["divide", "floor_divide", "atan2"])
def test_the_guarantee_holds_where_division_goes_through_a_reciprocal(reciprocal_division, name):
    case = FUNCTION_CASES[name]
    a, b = float32_pairs(1 << 16, case.hard_pairs)
    assert FLOAT32.errors(getattr(ga, name)(a, b).numpy(), case.value(a, b)).max() <= 4
