"""Quantised products and convolutions, and whole models from ONNX Runtime's quantiser."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import gpuact as ga
from benchmarks.footprint import weight_bytes
from tests.onnx.small_models import (
    assert_agree,
    check,
    floats,
    make_model,
    on_cpu,
    randoms,
    session_of,
)


def codes(*shape, dtype="uint8"):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def large_codes(*shape):
    """Integers so large that their sums soon pass 2²⁴, beyond which float32 is inexact."""
    return codes(*shape) | 0xF0


def scales(*shape):
    return np.exp(randoms(*shape)) / 100


@pytest.mark.parametrize("weight_is_fed", [False, True])
@pytest.mark.parametrize("depth", [259, 700, pytest.param(40_000, marks=pytest.mark.slow)])
def test_deep_products_are_exact(depth, weight_is_fed):
    a, b, zero = large_codes(2, 3, depth), large_codes(depth, 5), codes(5) % 4
    feeds, constants = ({"a": a, "b": b}, {}) if weight_is_fed else ({"a": a}, {"b": b})
    session = session_of('y = MatMulInteger (a, b, "", z)', feeds, z=zero, **constants)
    expected = a.astype(np.int64) @ (b.astype(np.int64) - zero)
    assert_array_equal(session.run(None, feeds)[0], expected.astype(np.int32), strict=True)


@pytest.mark.parametrize("weight_is_fed", [False, True])
def test_deep_convolutions_are_exact_and_pad_with_the_zero_point(weight_is_fed):
    x, w, zero = large_codes(1, 50, 4, 5), large_codes(2, 50, 3, 3), codes(2) % 4
    feeds, constants = ({"x": x, "w": w}, {}) if weight_is_fed else ({"x": x}, {"w": w})
    nodes = "y = ConvInteger <pads=[1, 1, 1, 1]> (x, w, one, z)"
    session = session_of(nodes, feeds, one=np.uint8(1), z=zero, **constants)
    padded = np.pad(x.astype(np.int64) - 1, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    filters = w - zero.astype(np.int64).reshape(-1, 1, 1, 1)
    expected = np.einsum("nchwij,mcij->nmhw", windows, filters)
    assert_array_equal(session.run(None, feeds)[0], expected)


def test_zero_points_for_each_row_and_column_of_a_batch():
    feeds = {"a": codes(2, 3, 9), "b": codes(2, 9, 4, dtype="int8")}
    feeds |= {"az": codes(2, 3, 1), "bz": codes(2, 1, 4, dtype="int8")}
    a, b, a_zero, b_zero = (x.astype(np.int64) for x in feeds.values())
    (found,) = session_of("y = MatMulInteger (a, b, az, bz)", feeds).run(None, feeds)
    assert_array_equal(found, (a - a_zero) @ (b - b_zero))


@pytest.mark.parametrize(("rows", "depth"), [(0, 300), (2, 0)])
def test_empty_products(rows, depth):
    feeds = {"a": codes(rows, depth)}
    (y,) = session_of("y = MatMulInteger (a, b)", feeds, b=codes(depth, 3)).run(None, feeds)
    assert_array_equal(y, np.zeros((rows, 3), np.int32), strict=True)


NUMBERS = {
    "s": 0.0213,
    "t": 0.0371,
    "big": 1.713,
    "fraction": 1 / 256,
    "z": np.uint8(120),
    "nought": np.uint8(0),
    "w": codes(8, 6),
    "ws": scales(6),
    "wz": codes(6),
    "bias": randoms(6),
    "sums": np.int32(randoms(6) * 999),
    "filters": codes(6, 2, 2, 3),
    "mask": randoms(8) > 0,
}


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("QLinearMatMul (x, s, z, w, ws, wz, big, z)", (2, 3, 8)),
        ("QLinearConv <group=2> (x, s, z, filters, ws, z, big, z, sums)", (2, 4, 5, 8)),
        (".QGemm <alpha=0.5, transA=1> (x, s, z, w, ws, wz, sums, big, z)", (8, 3)),
        (".QGemm (x, s, z, w, ws, wz)", (3, 8)),
        (".MatMulIntegerToFloat (x, w, s, ws, z, wz, bias)", (2, 3, 8)),
        (".DynamicQuantizeMatMul (f, w, ws, wz, bias)", (2, 3, 8)),
        (".QLinearAdd (x, s, z, wz, t, nought, t, z)", (4, 6)),
        (".QLinearMul (x, s, z, wz, t, z, t, z)", (4, 6)),
        (".QLinearSigmoid (x, s, z, fraction, nought)", (4, 6)),
        (".QLinearLeakyRelu <alpha=0.3> (x, s, z, t, z)", (4, 6)),
        (".QLinearSoftmax <axis=1, opset=11> (x, s, z, fraction, nought)", (2, 3, 4)),
        (".QLinearConcat <axis=0> (t, z, x, s, z, w, t, nought)", (4, 6)),
        (".QLinearWhere (mask, x, s, z, x, t, nought, t, z)", (4, 8)),
        (".QLinearGlobalAveragePool <channels_last=1> (x, s, z, t, z)", (2, 3, 4, 5)),
        (
            ".QLinearAveragePool <kernel_shape=[2, 3], pads=[0, 1, 0, 1]> (x, s, z, t, z)",
            (1, 2, 4, 5),
        ),
    ],
    ids=lambda given: given.split()[0].lstrip(".") if isinstance(given, str) else "",
)
def test_the_operator_form(node, shape):
    nodes = f"f = DequantizeLinear (x, s, z) y = {'com.microsoft' * node.startswith('.')}{node}"
    check(nodes, {"x": codes(*shape)}, **NUMBERS)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("com.microsoft.QGemm (x, s, z, w, ws, wz, sums, big)", "both y_scale and y_zero_point"),
        ("com.microsoft.QLinearAdd (bias, s, z, wz, t, z, t, z)", "must be int8 or uint8"),
        ("MatMulInteger (x, w, wz)", "does not broadcast"),
        ("ConvInteger (x, filters)", "does not fit"),
    ],
)
def test_bad_input_names_the_node(node, message):
    feeds = {"x": codes(3, 8)}
    with pytest.raises(ga.GpuactError, match=f"node 'y'.*{message}"):
        session_of(f"y = {node}", feeds, **NUMBERS).run(None, feeds)


def dequantized_weight(reader, x, weight, attributes, scale_shape, has_zero_points=True):
    """Checks that a node that reads `w` runs as one kernel, and keeps the weight quantised."""
    constants = {"c": weight, "s": scales(*scale_shape)}
    constants |= {"z": codes(*scale_shape, dtype=weight.dtype)} if has_zero_points else {}
    nodes = f"w = DequantizeLinear {attributes} ({', '.join(constants)}) {reader}"
    feeds = {"x": x}
    model = make_model(nodes, feeds, opset=21, **constants)
    session = ga.onnx.InferenceSession(model)
    assert_agree(session.run(None, feeds), ReferenceEvaluator(model).run(None, feeds))
    assert weight_bytes(session) <= 1.2 * model.ByteSize()
    plan = session.explain(feeds)
    assert plan.peak_bytes < weight.size
    return plan


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(
    ("reader", "x", "weight", "axis"),
    [
        ("y = MatMul (x, w)", randoms(9, 300), codes(300, 68, dtype="int8"), 1),
        ("y = Gemm <transB=1> (x, w)", randoms(2, 300), codes(67, 300, dtype=ml_dtypes.int4), 0),
        ("y = Conv <group=2> (x, w)", randoms(1, 128, 4, 3), codes(24, 64, 3, 3), 0),
        ("y = Gather (w, x)", np.int64([[5, -1, 299]]), codes(300, 70), 0),
    ],
    ids=["MatMul", "Gemm", "Conv", "Gather"],
)
def test_a_dequantise_fuses_into_its_reader(reader, x, weight, axis):
    plan = dequantized_weight(reader, x, weight, f"<axis={axis}>", (weight.shape[axis],))
    assert plan.dispatches == 1


@pytest.mark.parametrize(
    ("reader", "dtype", "axis", "has_zero_points"),
    [
        ("y = MatMul (x, w)", ml_dtypes.int4, 0, False),
        ("y = MatMul (x, w)", ml_dtypes.uint4, 0, False),
        ("y = Gemm <transB=1> (x, w)", ml_dtypes.int4, 1, True),
        ("t = Transpose (w) y = MatMul (x, t)", np.int8, -1, True),
    ],
)
def test_a_weight_in_blocks_becomes_a_packed_product(reader, dtype, axis, has_zero_points):
    shape, blocks = ((251, 64), (8, 64)) if axis == 0 else ((64, 251), (64, 8))
    attributes, weight = f"<axis={axis}, block_size=32>", codes(*shape, dtype=dtype)
    plan = dequantized_weight(reader, randoms(3, 251), weight, attributes, blocks, has_zero_points)
    assert "matmul_int" in str(plan)


def test_a_table_in_blocks_is_not_widened():
    table = codes(320, 64, dtype=ml_dtypes.int4)
    dequantized_weight("y = Gather (w, x)", np.int64([7, -2]), table, "<block_size=16>", (320, 4))


def test_scales_along_the_depth():
    nodes = "w = DequantizeLinear <axis=0> (c, s) y = MatMul (x, w)"
    check(nodes, {"x": randoms(3, 20)}, c=codes(20, 8), s=scales(20))


def test_a_small_scale_keeps_large_inputs_finite():
    feeds = {"x": np.full((2, 64), 1e37, np.float32)}
    nodes = "w = DequantizeLinear (c, s) y = MatMul (x, w)"
    check(nodes, feeds, c=np.full((64, 2), 100, np.uint8), s=floats(1e-4, 2e-4))


NETWORK = """
c = Conv <pads=[1, 1, 1, 1]> (x, w1, b1)  r = Relu (c)
d = Conv <group=8, pads=[1, 1, 1, 1]> (r, w2)  a = Add (d, r)
p = MaxPool <kernel_shape=[2, 2], strides=[2, 2]> (a)  f = Flatten (p)
g = Gemm <transB=1> (f, w3, b3)  y = MatMul (g, w4)
"""


@pytest.mark.slow
@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_what_the_quantiser_writes(form, tmp_path):
    feeds, path = {"x": randoms(2, 3, 8, 8)}, tmp_path / "model.onnx"
    weights = {"w1": randoms(8, 3, 3, 3), "b1": randoms(8), "w2": randoms(8, 1, 3, 3)}
    weights |= {"w3": randoms(12, 128), "b3": randoms(12), "w4": randoms(12, 5)}
    model = onnx.shape_inference.infer_shapes(make_model(NETWORK, feeds, **weights))
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8)
    else:

        class Reader(quantization.CalibrationDataReader):
            left = iter([feeds])

            def get_next(self):
                return next(self.left, None)

        quantization.quantize_static(
            model,
            path,
            Reader(),
            quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    # A float sum near a rounding tie may quantise either way, which is 1/255 of the range.
    assert_agree(ga.onnx.InferenceSession(path).run(None, feeds), on_cpu(path, feeds), 1e-2)


def test_float16_scales():
    nodes = """q = QuantizeLinear (x, half, z)  d = DequantizeLinear (q, half, z)
    w = DequantizeLinear (c, s)  y = MatMul (d, w)"""
    feeds, weight, scale = {"x": randoms(4, 80, dtype="float16")}, codes(80, 8), scales(8)
    constants = {"half": np.float16(1 / 32), "z": np.uint8(128), "s": np.float16(scale)}
    session = check(nodes, feeds, opset=21, c=weight, **constants)
    assert session.explain(feeds).dispatches == 2


def test_a_fed_image_of_codes_is_read_as_it_is():
    nodes = """d = DequantizeLinear (x, s, z)  k = DequantizeLinear <axis=0> (filters, ws, wz)
    y = Conv <pads=[1, 1, 1, 1], group=2> (d, k)"""
    feeds = {"x": codes(2, 4, 5, 6)}
    assert check(nodes, feeds, **NUMBERS).explain(feeds).dispatches == 1
