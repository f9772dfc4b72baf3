"""Operators in the earliest opsets. ONNX Runtime runs few of them, so NumPy is the reference."""

import numpy as np
import pytest

from gpuact._onnx.errors import ModelError
from tests.onnx.small_models import (
    assert_agree,
    check,
    floats,
    ints,
    make_model,
    on_cpu,
    randoms,
    session_of,
)

X = randoms(2, 3, 4, 4)
CONSTANTS = {"c": floats(1, 2, 3), "two": 2.0, "last": -1.0, "parts": floats(1, 2), "half": 0.5}
CHANNELS = CONSTANTS["c"][:, None, None]


def run(nodes, opset=1):
    return session_of(nodes, {"x": X}, opset=opset, **CONSTANTS).run(None, {"x": X})


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Relu<consumed_inputs=[0]>(x)", np.maximum(X, 0)),
        ("y = Mul<broadcast=1, axis=1, consumed_inputs=[0, 0]>(x, c)", X * CHANNELS),
        ("y = Reshape<shape=[0, -1, 2]>(x)", X.reshape(2, -1, 2)),
        ('y = Cast<to="INT32">(x)', X.astype(np.int32)),
        ("y = Clip<min=0.5>(x)", np.maximum(X, 0.5)),
        ("y = Concat(x, x)", np.concatenate([X, X], 1)),
        ("y = Tile(x, two, last)", np.tile(X, 2)),
        ("first, y = Split<axis=1>(x, parts)", X[:, 1:]),
        ("first, y = Split(x)", X[1:]),
        (
            "y = Pad<paddings=[0, 0, 1, 0, 0, 0, 0, 2]>(x)",
            np.pad(X, [[0, 0], [0, 0], [1, 0], [0, 2]]),
        ),
        ("y = Upsample<height_scale=2.0, width_scale=3.0>(x)", X.repeat(2, 2).repeat(3, 3)),
        ("y = Selu(x)", 1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
        ("y = PRelu(x, c)", np.where(X > 0, X, X * CHANNELS)),
        ("y = Dropout<is_test=1>(x)", X),
        ("y = GlobalLpPool<p=1.5>(x)", (abs(X) ** 1.5).sum((2, 3), keepdims=True) ** (1 / 1.5)),
        (
            "y = BatchNormalization<is_test=1, consumed_inputs=[0, 0, 0, 1, 1]>(x, c, c, c, c)",
            (X - CHANNELS) / np.sqrt(CHANNELS + 1e-5) * CHANNELS + CHANNELS,
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_the_first_form_of_an_operator(nodes, expected):
    assert_agree(run(nodes), [expected])


def test_the_first_gru_runs_forward_as_the_later_ones_do():
    feeds, weights = {"x": randoms(3, 2, 4)}, {"w": randoms(1, 6, 4), "r": randoms(1, 6, 2)}
    nodes = "all, y = GRU<hidden_size=2>(x, w, r)"
    expected = on_cpu(make_model(nodes, feeds, opset=7, **weights), feeds)
    assert_agree(session_of(nodes, feeds, opset=1, **weights).run(None, feeds), expected)


def test_a_cast_to_double_by_name_warns():
    with pytest.warns(UserWarning, match="float64"):
        run('d = Cast<to="DOUBLE">(x) y = Cast<to="FLOAT">(d)')


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ('y = Cast<to="REAL">(x)', "'REAL', which is not an ONNX type"),
        ("y = Tile(x, half, last)", "whole numbers"),
        ("y = Tile(x, last, two)", "negative"),
        ("y = LpPool(x)", "kernel_shape"),
    ],
)
def test_a_bad_first_form_is_named(nodes, cause):
    with pytest.raises(ModelError, match=f"'y'.*{cause}"):
        run(nodes)


def test_the_first_one_hot_counts_negative_indices_from_the_end_as_onnx_runtime_does():
    feeds = {"x": ints(-5, -4, -1, 0, 3, 4)}
    check("y = OneHot(x, depth, values)", feeds, opset=9, depth=ints(4), values=floats(2, 7))
