import pytest

import gpuact as ga
from gpuact._cli.steps import parse_chain
from gpuact._ops.catalogue import CATALOGUE

pytestmark = pytest.mark.no_adapter


@pytest.mark.parametrize(
    ("text", "name", "params"),
    [
        ("ReLU6", "relu6", {}),
        (" Leaky-ReLU ", "leaky_relu", {}),
        ("leaky_relu:0.2", "leaky_relu", {"negative_slope": 0.2}),
        ("LeakyRelu:alpha=2e-1", "leaky_relu", {"negative_slope": 0.2}),
        ("hardtanh:-2:max_val=inf", "hardtanh", {"min_val": -2, "max_val": float("inf")}),
        ("clip(None, 3)", "clip", {"max": 3}),
        ("gelu:none", "gelu", {}),
        ("GELU(approximate='tanh')", "gelu", {"approximate": "tanh"}),
        ("tanh()", "tanh", {}),
        ("ThresholdedRelu", "threshold", {"threshold": 1, "value": 0}),
        ("ThresholdedRelu:alpha=2", "threshold", {"threshold": 2, "value": 0}),
        ("Shrink:1.5", "hardshrink", {"lambd": 1.5}),
    ],
)
def test_a_step_means_what_it_says(text, name, params):
    assert parse_chain(f"abs,{text},{text}") == [
        ga.activation("abs"),
        *[ga.activation(name, **params)] * 2,
    ]


def test_every_onnx_name_is_taken():
    for onnx_name in {row.onnx or row.like_onnx for row in CATALOGUE.values()} - {""}:
        (step,) = parse_chain(onnx_name)
        assert onnx_name in (CATALOGUE[step.name].onnx, CATALOGUE[step.name].like_onnx)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a step"),
        ("relu,,tanh", "not a step"),
        ("relu tanh", "not a step"),
        ("clip(0,1", "not a step"),
        ("relu:1", "relu takes none"),
        ("elu:1:alpha=2", "twice"),
        ("elu:", "must be a number"),
        ("elu:nan", "must be a number"),
        ("leaky_relu:slope=1", "negative_slope"),
        ("leaky_relu:0,2", "No activation is named '2'"),
        ("threshold", "no default"),
        ("Softmax", "takes a weight or an axis"),
    ],
)
def test_a_bad_step_is_refused_with_its_cause(text, cause):
    with pytest.raises(ga.GpuactError, match=cause):
        parse_chain(text)
