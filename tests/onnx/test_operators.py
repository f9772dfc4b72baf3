"""Operators against ONNX Runtime, or against NumPy where ONNX Runtime cannot be used."""

import numpy as np
import pytest

import gpuact as ga
from tests.onnx.operator_cases import CASES, X
from tests.onnx.small_models import (
    assert_agree,
    check,
    floats,
    ints,
    make_model,
    on_cpu,
    randoms,
    session_of,
    with_feeds_as_constants,
)


@pytest.mark.parametrize(("nodes", "x", "options"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_agrees_with_onnx_runtime_fed_or_folded(nodes, x, options):
    model = make_model(nodes, {"x": x}, **options)
    expected = on_cpu(model, {"x": x})
    assert_agree(ga.onnx.InferenceSession(model).run(None, {"x": x}), expected)
    folded = with_feeds_as_constants(model, {"x": x})
    assert_agree(ga.onnx.InferenceSession(folded).run(None, {}), expected)


def test_opset_6_broadcasts_from_the_named_axis():
    w = randoms(3)
    session = session_of(
        "t = Add<broadcast=1, axis=1>(x, w) y = PRelu(t, w)", {"x": X}, opset=6, w=w
    )
    t = X + w[:, None]
    assert_agree(session.run(None, {"x": X}), [np.where(t > 0, t, t * w[:, None])])


@pytest.mark.parametrize("target", ["s", ", k"])
def test_nearest_resize_computes_no_index_in_float32(target):
    x = np.arange(72, dtype=np.float32)
    attributes = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    nodes = f"y = Resize<{attributes}>(x, , {target})"
    (y,) = session_of(nodes, {"x": x}, s=floats(300), k=ints(21600)).run(None, {"x": x})
    np.testing.assert_array_equal(y, np.arange(21600) // 300)


def test_a_backward_slice_to_the_largest_integer_runs_to_the_start():
    check("y = Slice(x, a, b, , c)", {"x": X}, a=ints(-1), b=ints(2**63 - 1), c=ints(-1))


def test_a_sum_of_more_inputs_than_a_kernel_can_bind():
    feeds = {f"x{n}": np.full(5, n, np.float32) for n in range(40)}
    check(f"y = Sum({', '.join(feeds)})", feeds)


def test_outputs_may_be_inputs_constants_or_each_other():
    check("y = Relu(x) z = Identity(y) s = Shape(x)", {"x": X}, outputs="x w y z s", w=randoms(99))


def test_local_functions_take_attributes_defaults_and_omitted_inputs():
    functions = """
        <domain: "local", opset_import: ["" : 18]>
        leak <slope: float = 0.25> (a, top) => (b) {
            t = LeakyRelu<alpha: float = @slope>(a)  b = Clip(t, , top)
        }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        twice <s> (a) => (b) { t = local.leak<slope: float = @s>(a)  b = local.leak(t) }
    """
    nodes = "t = local.twice<s=0.5>(x) y = local.leak(t, top)"
    (y,) = session_of(nodes, {"x": X}, functions=functions, top=1.0).run(None, {"x": X})
    assert_agree([y], [np.minimum(np.where(X > 0, X, X / 32), 1)])


def test_a_branch_that_is_not_taken_may_be_invalid_for_these_shapes():
    nodes = """
        n = Size(x) is_one = Equal(n, one)
        y = If(is_one) <
            then_branch = a () => (float[] s) { s = Reshape(x, none) },
            else_branch = b () => (float[] t) { u = Relu(x) t = Mul(u, w) }
        >
    """
    session = session_of(nodes, {"x": X}, one=np.int64(1), none=ints(), w=2.0)
    assert_agree(session.run(None, {"x": X}), [np.maximum(X, 0) * 2])
    assert_agree(session.run(None, {"x": X[:1, :1, :1]}), [np.array(X[0, 0, 0])])
