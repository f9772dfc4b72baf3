"""One row of the catalogue defines a function's ONNX operator, NumPy version and gradient."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuact as ga
from gpuact._api.custom import definitions
from gpuact._ops.catalogue import FUNCTIONS
from tests.onnx.small_models import assert_agree, make_model, on_cpu, randoms, session_of

WITH_OPERATORS = [row for row in FUNCTIONS.values() if row.is_activation and row.onnx]


@pytest.mark.parametrize("row", WITH_OPERATORS, ids=lambda row: row.name)
def test_a_row_s_operator_agrees_with_onnx_runtime_on_the_device_and_on_the_host(row):
    feeds, nodes = {"x": randoms(50) * 3}, f"y = {row.onnx}(x)"
    expected = on_cpu(make_model(nodes, feeds, opset=24), feeds)
    assert_agree(session_of(nodes, feeds, opset=24).run(None, feeds), expected)
    folded = session_of(nodes, {}, opset=24, **feeds)
    assert_agree(folded.run(None, {}), expected)
    assert folded.explain({}).dispatches == 0


def test_a_shape_may_depend_on_atan():
    feeds = {"x": randoms(6), "k": np.float32([1e9])}
    nodes = (
        "a = Atan(k) d = Add(a, a) n = Cast<to=7>(d) s = Concat<axis=0>(n, rest) y = Reshape(x, s)"
    )
    assert session_of(nodes, feeds, rest=np.int64([-1])).run(None, feeds)[0].shape == (3, 2)


def test_the_gradient_of_atan():
    x = randoms(50) * 3
    assert_allclose(ga.grad(lambda t: ga.atan(t).sum())(x), 1 / (1 + x.astype(float) ** 2), 1e-6)


def test_a_program_that_defined_its_own_atan_keeps_it(monkeypatch):
    monkeypatch.setitem(definitions, "atan", None)
    own = ga.define_activation("atan", "k * x", k=2.0)
    for activation in (own, ga.activation("atan"), pickle.loads(pickle.dumps(own))):
        assert activation([3.0]).item() == 6
    assert ga.activations().count("atan") == 1
    assert_allclose(ga.atan([1.0]).item(), np.pi / 4, 1e-6)
