"""Quantising and dequantising, against ONNX Runtime's CPU provider, NumPy or ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx.reference import ReferenceEvaluator

import gpuact as ga
from gpuact._ops.ggml import BLOCK_FORMATS
from tests.onnx.small_models import (
    check,
    floats,
    make_model,
    on_cpu,
    randoms,
    session_of,
)

DYNAMIC = "y, s, z = DynamicQuantizeLinear (x)"


def test_codes_below_the_zero_point_are_negative():
    feeds = {"x": np.array([0, 3, 128, 255], np.uint8)}
    session = session_of("y = DequantizeLinear (x, s, z)", feeds, s=2.0, z=np.uint8(128))
    assert session.run(None, feeds)[0].tolist() == [-256, -250, 0, 254]


def test_numbers_beside_each_tie_round_as_ieee_division_does():
    scales = np.exp(randoms(64, 1) * 8)
    ties = np.float32((np.arange(-140, 140) + 0.5) * scales)
    x = np.hstack([(ties.view(np.int32) + ulps).view(np.float32) for ulps in range(-2, 3)])
    feeds = {"x": x, "s": scales[:, 0], "z": np.ones(64, np.int8)}
    (found,) = session_of("y = QuantizeLinear <axis=0> (x, s, z)", feeds).run(None, feeds)
    assert_array_equal(found, np.clip(np.round(x / scales) + 1, -128, 127))


def test_infinities_and_huge_numbers_saturate():
    feeds = {"x": floats(np.inf, -np.inf, 3e38, -3e38, 1e-40, np.nan)}
    session = session_of("y = QuantizeLinear (x, s, z)", feeds, s=1e-3, z=np.int8(5))
    assert session.run(None, feeds)[0].tolist() == [127, -128, 127, -128, 5, -128]


@pytest.mark.parametrize(
    ("domain", "attributes", "shape", "dtype", "opset"),
    [
        ("", "", (), "uint8", 10),
        ("", "<axis=-1>", (5,), "int8", 13),
        ("", "<axis=1, block_size=3>", (2, 3, 5), "uint16", 21),
        ("com.microsoft.", "<axis=1>", (7,), "int16", 18),
    ],
)
def test_there_and_back(domain, attributes, shape, dtype, opset):
    nodes = f"""q = {domain}QuantizeLinear {attributes} (x, s, z)
    y = {domain}DequantizeLinear {attributes} (q, s, z)"""
    scale = np.exp(randoms(*shape)) / 50
    zero = np.abs(randoms(1, *shape)[0] * 40).astype(dtype)
    check(nodes, {"x": randoms(2, 7, 5)}, opset=opset, outputs="q y", s=scale, z=zero)


@pytest.mark.parametrize("name", ["int4", "uint4", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_codes(name):
    nodes = "q = QuantizeLinear (x, s, z) y = DequantizeLinear (q, s, z)"
    feeds, zero = {"x": randoms(5, 3) ** 5}, np.zeros(3, getattr(ml_dtypes, name))
    model = make_model(nodes, feeds, opset=21, s=floats(1e-6, 0.1, 2), z=zero)
    expected = ReferenceEvaluator(model).run(None, feeds)
    assert_array_equal(ga.onnx.InferenceSession(model).run(None, feeds), expected)


@pytest.mark.usefixtures("both_kernel_families")
def test_dynamic_quantisation_gives_the_same_bits():
    model = make_model(DYNAMIC, {"x": randoms(3)}, outputs="y s z")
    session = ga.onnx.InferenceSession(model)
    for x in (randoms(7), 1 + randoms(9001) ** 2, -1 - randoms(4097) ** 2, randoms(5) * 0):
        for ours, theirs in zip(session.run(None, {"x": x}), on_cpu(model, {"x": x})):
            assert_array_equal(ours, theirs, strict=True)


def test_dynamic_quantisation_sees_only_its_slice():
    nodes = f"x = Slice (whole, first, end) {DYNAMIC}"
    whole = np.concatenate([floats(99), randoms(6), floats(-99)])
    check(nodes, {"whole": whole}, outputs="y s z", first=np.int64([1]), end=np.int64([7]))


@pytest.mark.slow
def test_dynamic_quantisation_in_three_passes():
    check(DYNAMIC, {"x": randoms(2**23 + 5)}, outputs="y s z")


def test_dynamic_quantisation_of_nothing():
    feeds = {"x": randoms(0, 3)}
    y, scale, zero = session_of(DYNAMIC, feeds, outputs="y s z").run(None, feeds)
    assert (y.shape, scale, zero) == ((0, 3), 1, 0)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[] if n in ("q4_0", "q4_k") else pytest.mark.slow)
        for n in BLOCK_FORMATS
    ],
)
def test_ggml_blocks(name):
    elements, nbytes, _ = BLOCK_FORMATS[name]
    nodes = f'y = DequantizePacked <format="gguf:{name}", shape=[3, {2 * elements}]> (x)'
    feeds = {"x": np.random.default_rng(0).integers(2, 256, 6 * nbytes, np.uint8)}
    model = make_model(nodes, feeds, opset=29)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    assert_array_equal(ga.onnx.InferenceSession(model).run(None, feeds), expected)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            "y = DequantizeLinear <axis=0> (x, three)",
            r"scale has shape \(3,\), but must have \(18,\)",
        ),
        ("y = DequantizeLinear <axis=0, block_size=4> (x, three)", r"must have \(5,\)"),
        ("y = DequantizeLinear <axis=0, block_size=-1> (x, three)", "may not be negative"),
        ('y = DequantizePacked <format="gguf:q4_0", shape=[64]> (x)', "input of 36 bytes"),
        ('y = DequantizePacked <format="gguf:q4_0", shape=[33]> (x)', "multiple of 32"),
        ('y = DequantizePacked <format="gguf:iq1_s", shape=[256]> (x)', "iq1_s' is not supported"),
    ],
)
def test_bad_input_names_the_node(nodes, message):
    feeds = {"x": np.zeros(18, np.uint8)}
    with pytest.raises(ga.GpuactError, match=f"Dequantize.*{message}"):
        session_of(nodes, feeds, opset=29, three=floats(1, 2, 3)).run(None, feeds)
