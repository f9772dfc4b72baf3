"""ONNX's own node tests, at their own tolerances: each passes or is refused, and none is wrong."""

import random
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import gpuact as ga
from gpuact._onnx.tensors import DTYPES
from tests.onnx.small_models import with_feeds_as_constants

ACTIVATIONS = """Relu LeakyRelu PRelu Elu Selu Celu Tanh Sigmoid HardSigmoid HardSwish Softplus
    Softsign Mish Gelu Swish SwiGLU ThresholdedRelu Shrink Clip Softmax LogSoftmax"""


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def is_activation(case):
    graph = case.model.graph
    types = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
    return types <= DTYPES.keys() and all(x.op_type in ACTIVATIONS.split() for x in graph.node)


def run(case, folded):
    prepared = ga.onnx.Backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        feeds = {port.name: as_array(x) for port, x in zip(case.model.graph.input, inputs)}
        if folded:
            prepared, feeds = (
                ga.onnx.Backend.prepare(with_feeds_as_constants(case.model, feeds)),
                {},
            )
        for found, expected in zip(prepared.run(feeds), map(as_array, outputs), strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape), "type or shape"
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(found, expected)


def count_passes(cases, folded=False):
    passed, faults = 0, {}
    for case in cases:
        try:
            run(case, folded)
            passed += 1
        except Exception as error:
            if not isinstance(error, ga.GpuactError) or is_activation(case):
                faults[case.name] = " ".join(str(error).split())[:300]
    assert not faults, "\n".join(f"{name}: {why}" for name, why in faults.items())
    return passed


def test_a_seeded_sample(cases):
    assert count_passes(random.Random(0).sample(cases, 150)) >= 60


@pytest.mark.slow
@pytest.mark.parametrize("folded", [False, True], ids=["fed", "folded at load"])
def test_every_case(cases, folded):
    passed = count_passes(cases, folded)
    print(f"{passed} of {len(cases)} pass")
    assert passed >= 950
