"""Operators that ONNX defines by a function body, on the inputs where those tend to fail.

Such inputs have a large mean, are float16, or have axes of length 1. Expected values are float64.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import numpy_helper

import gpuact as ga
from tests.onnx.small_models import ints, make_model, randoms, session_of

in_both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])
at_both_means = pytest.mark.parametrize("mean", [0, 1000])


def assert_gives(nodes, feeds, expected, **options):
    (y,) = session_of(nodes, feeds, **{"opset": 23} | options).run(None, feeds)
    share = 2e-3 if y.dtype == np.float16 else 1e-4
    assert y.shape == np.shape(expected)
    assert_allclose(y, expected, rtol=0, atol=share * max(np.abs(expected).max(), 1e-3))


def log_softmax(x, axis):
    shifted = np.float64(x) - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def test_mean_variance_normalization_of_quarters_above_ten_thousand():
    x = np.float32(10_000 + np.arange(4) / 4).reshape(1, 1, 2, 2)
    expected = np.reshape([-1.3416408, -0.4472136, 0.4472136, 1.3416408], x.shape)
    assert_gives("y = MeanVarianceNormalization(x)", {"x": x}, expected)


@in_both_types
@at_both_means
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 1, 1, 6), (1, 2, 1, 1)])
@pytest.mark.parametrize("axes", [[0, 2, 3], [-1], [1, 3]])
def test_mean_variance_normalization(dtype, mean, shape, axes):
    x = (randoms(*shape) * 3 + mean).astype(dtype)
    centred = x - np.float64(x).mean(tuple(axes), keepdims=True)
    expected = centred / (np.float64(x).std(tuple(axes), keepdims=True) + 1e-9)
    assert_gives(f"y = MeanVarianceNormalization<axes={axes}>(x)", {"x": x}, expected)


GRID_SIZES = [(1, 1, 3, 4), (2, 3, 1, 5), (1, 1, 1, 1), (1, 2, 2, 1, 3), (3, 1, 2, 3, 4)]


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@in_both_types
@pytest.mark.parametrize("size", GRID_SIZES)
@pytest.mark.parametrize("align", [0, 1])
def test_affine_grid_agrees_with_pytorch(dtype, size, align):
    import torch

    theta = randoms(size[0], len(size) - 2, len(size) - 1, dtype=dtype)
    expected = torch.nn.functional.affine_grid(torch.tensor(theta).double(), size, bool(align))
    nodes = f"y = AffineGrid<align_corners={align}>(theta, size)"
    assert_gives(nodes, {"theta": theta}, expected.numpy(), size=ints(*size))


def test_affine_grid_of_one_image():
    theta = np.float32([[[1, 0, 0], [0, 2, 1]]])
    expected = [[[[-0.5, 0], [0.5, 0]], [[-0.5, 2], [0.5, 2]]]]
    assert_gives("y = AffineGrid(theta, size)", {"theta": theta}, expected, size=ints(1, 1, 2, 2))


@in_both_types
@at_both_means
@pytest.mark.parametrize("shape", [(3, 5, 2), (1, 5, 1), (1, 1), (1, 4), (4, 1, 1, 1), (300, 3)])
@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("op", ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
def test_losses(dtype, mean, shape, reduction, op):
    x = (randoms(*shape) + mean).astype(dtype)
    labels = np.random.default_rng(0).integers(shape[1], size=(shape[0], *shape[2:]))
    weight = (1 + np.abs(randoms(shape[1]))).astype(dtype)
    scores = log_softmax(x, 1) if op.startswith("Softmax") else np.float64(x)
    each = -np.take_along_axis(scores, labels[:, None], 1)[:, 0] * weight[labels]
    expected = each if reduction == "none" else each.sum() / np.float64(weight)[labels].sum()
    nodes = f'y = {op}<reduction="{reduction}", ignore_index=-7>(x, labels, weight)'
    assert_gives(nodes, {"x": x, "labels": labels, "weight": weight}, expected)


@in_both_types
@pytest.mark.parametrize("mean", [0, 200])
@pytest.mark.parametrize("shape", [(2, 2, 3, 4), (1, 1, 1, 1), (1, 1, 3, 4), (2, 1, 1, 4)])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(dtype, mean, shape, causal):
    q, k, v = (randoms(3, *shape) * 20 + mean).astype(dtype)
    scores = np.float64(q) @ np.float64(k).swapaxes(-1, -2) / shape[-1] ** 0.5
    scores = np.where(np.tri(shape[2]) + 1 - causal, scores, -np.inf)
    expected = np.exp(log_softmax(scores, -1)) @ np.float64(v)
    assert_gives(f"y = Attention<is_causal={causal}>(q, k, v)", {"q": q, "k": k, "v": v}, expected)


@in_both_types
@at_both_means
@pytest.mark.parametrize("shape", [(2, 2, 3, 4), (1, 1, 1, 2), (1, 3, 1, 4), (2, 1, 2, 2)])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(dtype, mean, shape, interleaved):
    x, width = (randoms(*shape) + mean).astype(dtype), shape[-1] // 2
    angles = randoms(shape[0], shape[2], width)
    cos, sin = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)
    real, imaginary = (np.s_[::2], np.s_[1::2]) if interleaved else (np.s_[:width], np.s_[width:])
    wide = np.float64(x)
    turned = (wide[..., real] + 1j * wide[..., imaginary]) * (cos + 1j * np.float64(sin))[:, None]
    wide[..., real], wide[..., imaginary] = turned.real, turned.imag
    nodes = f"y = RotaryEmbedding<interleaved={interleaved}>(x, cos, sin)"
    assert_gives(nodes, {"x": x, "cos": cos, "sin": sin}, wide)


@in_both_types
@pytest.mark.parametrize("size", [1, 2, 5000])
@pytest.mark.parametrize(
    ("op", "terms"),
    [("Hann", (0.5, 0.5, 0)), ("Hamming", (25 / 46, 21 / 46, 0)), ("Blackman", (0.42, 0.5, 0.08))],
)
def test_windows(dtype, size, op, terms):
    angles = 2 * np.pi * np.arange(size) / size
    expected = terms[0] - terms[1] * np.cos(angles) + terms[2] * np.cos(2 * angles)
    nodes = f"y = {op}Window<output_datatype={1 if dtype == 'float32' else 10}>(size)"
    assert_gives(nodes, {"size": np.array(size)}, expected)


@in_both_types
def test_center_crop_pad_with_axes_of_length_one(dtype):
    x = np.array([[[1001, 1002, 1003]]], dtype)
    expected = np.reshape([0, 1002, 0], (1, 3, 1))
    assert_gives("y = CenterCropPad(x, size)", {"x": x}, expected, size=ints(1, 3, 1))


@pytest.mark.parametrize("is_folded", [False, True])
def test_the_calls_of_a_local_function_share_its_constant(is_folded):
    weight, calls = randoms(2**18), 200
    function = f"""<domain: "local", opset_import: ["" : 18]> shift (x) => (y) {{
        c = Constant<value = float[1] {{0}}>() d = {"Neg" if is_folded else "Identity"}(c)
        y = Add(x, d) }}"""
    nodes = " ".join(f"x{n + 1} = local.shift(x{n})" for n in range(calls))
    feeds = {"x0": np.zeros_like(weight)}
    model = make_model(nodes, feeds, outputs=f"x{calls}", functions=function)
    model.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(weight))
    before = ga.stats().bytes_in_use
    session = ga.onnx.InferenceSession(model.SerializeToString())
    (y,) = session.run(None, feeds)
    assert ga.stats().bytes_in_use - before <= 4 * weight.nbytes
    assert_allclose(y, weight * (-calls if is_folded else calls), rtol=1e-4)
