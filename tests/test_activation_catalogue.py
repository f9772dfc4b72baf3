"""The catalogue of activations: the parameters that it accepts, refuses and passes to shaders."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpuact._check.cases import cases_for
from gpuact._core.errors import ParameterError
from gpuact._ops.catalogue import CATALOGUE

pytestmark = pytest.mark.no_adapter

SHADERS = Path(__file__).parents[1] / "wgsl" / "activations"


def test_each_entry_has_its_own_shader_file():
    assert {path.stem for path in SHADERS.glob("*.wgsl")} >= CATALOGUE.keys()


@pytest.mark.parametrize("case", cases_for(), ids=str)
def test_the_shader_takes_the_arguments_that_the_entry_gives(case):
    entry = CATALOGUE[case.name]
    stem, arguments = entry.kernel(**case.params)
    source = (SHADERS / f"{case.name}.wgsl").read_text()
    needed = ["value", "slope"] + ["slope_from_output"] * (
        entry.grad_from(**case.params) == "output"
    )
    for function in needed:
        signature = re.search(rf"^fn {stem}_{function}\((.*)\)", source, re.MULTILINE)
        assert signature[1].count(": f32") == 1 + len(arguments)


@pytest.mark.parametrize("two", [2, 2.0, np.float16(2), np.int64(2), np.array(2.0)])
def test_parameters_come_back_complete_ordered_and_as_floats(two):
    resolved = CATALOGUE["softplus"].resolve(threshold=two)
    assert resolved == (("beta", 1.0), ("threshold", 2.0))
    assert {type(value) for _, value in resolved} == {float}


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("leaky_relu", {"slope": 1}, "Did you mean 'negative_slope'"),
        ("softplus", {"zzz": 1}, "It takes beta, threshold"),
        ("selu", {"alpha": 1}, "It takes none"),
        ("threshold", {"threshold": 1}, "Pass value="),
        ("elu", {"alpha": np.nan}, "alpha must be a number"),
        ("elu", {"alpha": 1e39}, "finite in float32"),
        ("elu", {"alpha": 10**400}, "finite in float32"),
        ("elu", {"alpha": "1"}, "not '1'"),
        ("elu", {"alpha": None}, "not None"),
        ("elu", {"alpha": True}, "not True"),
        ("elu", {"alpha": 1j}, "not 1j"),
        ("elu", {"alpha": np.ones(2)}, "not array"),
        ("clip", {"min": np.nan}, "not nan"),
        ("celu", {"alpha": 0}, "nonzero"),
        ("softplus", {"beta": 0}, "nonzero"),
        ("softshrink", {"lambd": -1}, "0 or more"),
        ("hardtanh", {"min_val": 2}, "min_val=2.0 is above max_val=1.0"),
        ("gelu", {"approximate": "fast"}, "'none' or 'tanh'"),
        ("gelu", {"approximate": 1}, "'none' or 'tanh'"),
    ],
)
def test_a_bad_parameter_is_refused_with_its_cause(name, params, message):
    with pytest.raises(ParameterError, match=f"^{name}: .*{message}"):
        CATALOGUE[name].resolve(**params)


@pytest.mark.parametrize(
    ("name", "params", "source"),
    [
        *[(name, {}, "output") for name in ("relu", "relu1", "relu6", "sigmoid", "tanh")],
        *[(name, {}, "input") for name in ("elu", "hardsigmoid", "hardswish", "softplus", "mish")],
        ("leaky_relu", {"negative_slope": 0}, "output"),
        ("leaky_relu", {"negative_slope": -0.1}, "input"),
        ("scaled_tanh", {"a": -2}, "output"),
        ("scaled_tanh", {"a": 0}, "input"),
    ],
)
def test_the_gradient_comes_from_the_output_where_it_can(name, params, source):
    entry = CATALOGUE[name]
    assert entry.grad_from(**dict(entry.resolve(**params))) == source
