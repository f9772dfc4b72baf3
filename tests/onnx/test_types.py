"""The element types that only a model may hold, against ml_dtypes, NumPy and ONNX's tables."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import gpuact as ga
from gpuact._core.errors import UnsupportedError
from gpuact._onnx.errors import ModelError
from tests.onnx.small_models import floats, ints, make_model, randoms, with_feeds_as_constants

FLOAT8S = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = ["bfloat16", *FLOAT8S, "float4_e2m1fn", "float8_e8m0fnu"]
NARROW_INTEGERS = ["int4", "uint4", "int2", "uint2"]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
UINT64S = np.uint64([0, 1, 7, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**63 + 5, 2**64 - 2, 2**64 - 1])


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_value(dtype):
    info = ml_dtypes.iinfo if "int" in dtype else ml_dtypes.finfo
    return np.arange(2 ** info(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)


def run(model, feeds):
    return ga.onnx.InferenceSession(model.SerializeToString()).run(None, feeds)


def assert_identical(found, expected):
    """Any NaN will do for another, but a zero must have the right sign."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        assert found.tolist() == expected.tolist()
        return
    with np.errstate(invalid="ignore"):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


def assert_gives(nodes, feeds, *expected, outputs="y", **constants):
    """Checks the result twice: computed on the device, and constant-folded on the host."""
    model = make_model(nodes, feeds, opset=28, outputs=outputs, **constants)
    for results in (run(model, feeds), run(with_feeds_as_constants(model, feeds), {})):
        for pair in zip(results, expected, strict=True):
            assert_identical(*pair)


def around_every_tie(dtype):
    """Each value, each midpoint and its neighbours in float32, and what lies past the range."""
    with np.errstate(invalid="ignore", over="ignore"):
        values = every_value(dtype).astype(np.float64)
        values = np.unique(np.abs(values[np.isfinite(values)]))
        values = np.append(values, 2 * values[-1] - values[-2])
        ties = np.float32((values[1:] + values[:-1]) / 2)
        near = (ties.view(np.int32) + np.int32([[-1], [0], [1]])).view(np.float32)
        sizes = np.float32([*values, *near.ravel(), 1e-45, 1e-30, 3e38, np.inf, np.nan])
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("dtype", FLOATS + NARROW_INTEGERS)
def test_every_value_widens_exactly(dtype):
    x = every_value(dtype)
    assert_gives("y = Cast<to=1>(x)", {"x": x}, x.astype(np.float32))


@pytest.mark.parametrize("dtype", ["bfloat16", *FLOAT8S])
def test_a_cast_rounds_to_nearest_even_and_overflows(dtype):
    x = around_every_tie(dtype)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype)
    assert_gives(f"y = Cast<to={code_of(dtype)}, saturate=0>(x)", {"x": x}, expected)


@pytest.mark.parametrize("dtype", [*FLOAT8S, "float4_e2m1fn"])
def test_a_cast_saturates(dtype):
    x, greatest = around_every_tie(dtype), float(ml_dtypes.finfo(dtype).max)
    clipped = np.clip(x, -greatest, greatest)
    if dtype == "float4_e2m1fn":
        clipped[np.isnan(x)] = greatest
    assert_gives(f"y = Cast<to={code_of(dtype)}>(x)", {"x": x}, clipped.astype(dtype))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(
    ("mode", "powers"),
    [("up", [0, 1, 1, 1, -126]), ("nearest", [0, 0, 0, 1, -126]), ("down", [0, 0, 0, 0, -127])],
)
def test_a_cast_to_powers_of_two(mode, powers, saturate):
    x = floats(1, 1 + 2**-23, 1.5 - 2**-23, 1.5, 1.5 * 2**-127, 0, 2**-130, 3e38, np.inf, np.nan)
    outside = [2.0**-127, 2.0**-127, 2.0**127, 2.0**127] if saturate else [np.nan] * 4
    nodes = f'e = Cast<to=24, round_mode="{mode}", saturate={saturate}>(x) y = Cast<to=1>(e)'
    assert_gives(nodes, {"x": x}, floats(*2.0 ** np.array(powers), *outside, np.nan))


@pytest.mark.parametrize("dtype", NARROW_INTEGERS)
def test_a_narrow_integer_keeps_the_low_bits(dtype):
    x, info = np.arange(-20, 21, dtype=np.int32), ml_dtypes.iinfo(dtype)
    wrapped = (x - info.min) % 2**info.bits + info.min
    assert_gives(f"y = Cast<to={code_of(dtype)}>(x)", {"x": x}, wrapped.astype(dtype))


@pytest.mark.parametrize("dtype", ["int4", "uint2", "float4_e2m1fn", "float8_e5m2"])
def test_elements_that_share_bytes_move_one_by_one(dtype):
    x = np.random.default_rng(0).choice(every_value(dtype), (5, 7, 3))
    nodes = "t = Transpose<perm=[2, 0, 1]>(x) y = Pad(t, pads, filler)"
    padded = np.pad(x.view(np.uint8).transpose(2, 0, 1), [(1, 0), (0, 2), (3, 1)]).view(dtype)
    assert_gives(nodes, {"x": x}, padded, pads=ints(1, 0, 3, 0, 2, 1), filler=np.zeros((), dtype))


@pytest.mark.usefixtures("small_bindings")
@pytest.mark.parametrize("dtype", ["int4", "uint2"])
def test_elements_that_share_bytes_may_be_past_the_binding_limit(dtype):
    x = np.random.default_rng(0).choice(every_value(dtype), (499, 601))
    nodes = f"wide = Cast<to=3>(x) y = Cast<to={code_of(dtype)}>(wide) t = Transpose(x)"
    y, t = run(make_model(nodes, {"x": x}, opset=28, outputs="y t"), {"x": x})
    assert_identical(y, x)
    assert_identical(t, x.T)


def test_a_scan_may_carry_one_type_and_scan_another():
    nodes = """y = Scan<num_scan_inputs=1, body = b (sum, row) => (next) {
                   wide = Cast<to=1>(row) next = Add(sum, wide) }>(start, x)"""
    x = np.arange(6).reshape(3, 2).astype(BFLOAT16)
    assert_gives(nodes, {"x": x}, floats(6.5, 9.5), start=floats(0.5, 0.5))


@pytest.mark.parametrize("dtype", ["int4", "uint2"])
def test_rows_of_a_scan_may_start_inside_a_byte(dtype):
    x = np.random.default_rng(0).choice(every_value(dtype), (6, 3))
    nodes = "y = Scan<num_scan_inputs=1, body = b (row) => (same) { same = Identity(row) }>(x)"
    assert_gives(nodes, {"x": x}, x)


@pytest.mark.parametrize("dtype", ["int4", "uint2", "bfloat16"])
@pytest.mark.parametrize("form", ["raw", "listed", "external"])
def test_weights_are_read_in_each_form_of_a_file(dtype, form, tmp_path):
    w = np.resize(every_value(dtype)[:201][::-1], 1_000_003 if form == "external" else 203)
    model = make_model("f = Cast<to=1>(w) y = Add(f, x)", {"x": floats(0)}, opset=28, w=w)
    if form == "listed":
        model.graph.initializer[0].CopyFrom(helper.make_tensor("w", code_of(dtype), w.shape, w))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=form == "external")
    (y,) = ga.onnx.InferenceSession(tmp_path / "model.onnx").run(None, {"x": floats(1)})
    assert_array_equal(y, w.astype(np.float32) + 1)


@pytest.mark.no_adapter
def test_a_weight_with_too_few_bytes_is_named():
    model = make_model("y = Cast<to=1>(w)", {}, opset=28, w=every_value("int4"))
    model.graph.initializer[0].raw_data = b"short"
    with pytest.raises(ModelError, match="'w' is damaged: 5 bytes do not hold 16 elements"):
        run(model, {})


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e5m2", "float8_e4m3fn"])
def test_a_bit_cast_keeps_every_bit_even_of_a_nan(dtype):
    x = every_value(dtype)
    bits = x.view(f"u{x.itemsize}")
    assert_gives(f"y = BitCast<to={code_of(bits.dtype)}>(x)", {"x": x}, bits)
    model = make_model(f"y = BitCast<to={code_of(dtype)}>(x)", {"x": bits}, opset=28)
    assert_array_equal(run(model, {"x": bits})[0].view(bits.dtype), bits)


@pytest.mark.filterwarnings("ignore:This model has float64")
@pytest.mark.parametrize(("given", "wanted"), [("float64", "int64"), ("uint64", "float64")])
def test_a_bit_cast_of_float64_is_refused(given, wanted):
    feeds = {"x": np.ones(3, given)}
    with pytest.raises(UnsupportedError, match="64 bits are not kept"):
        run(make_model(f"y = BitCast<to={code_of(wanted)}>(x)", feeds, opset=28), feeds)


def test_a_bit_cast_between_widths_is_refused():
    feeds = {"x": floats(1)}
    with pytest.raises(ga.GpuactError, match=r"BitCast node 'y'.* 32 bits"):
        run(make_model(f"y = BitCast<to={TensorProto.INT16}>(x)", feeds, opset=28), feeds)


def test_a_cast_through_float64_warns_once_and_keeps_the_declared_type():
    feeds = {"x": ints(2**24 + 1, -3)}
    model = make_model("y = Cast<to=11>(x) z = Cast<to=7>(y)", feeds, outputs="y z")
    with pytest.warns(UserWarning, match="float64") as caught:
        y, z = run(model, feeds)
    assert len(caught) == 1
    assert_identical(y, np.float64([2**24, -3]))
    assert_identical(z, ints(2**24, -3))


def test_bfloat16_is_rounded_at_each_cast():
    x = randoms(4, 50)
    narrow = x.astype(BFLOAT16)
    nodes = "b = Cast<to=16>(x) t = Transpose(b) square = Mul(t, t) y = Cast<to=1>(square)"
    assert_gives(nodes, {"x": x}, (narrow * narrow).T.astype(np.float32))


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("rows", [1, 40])
def test_a_bfloat16_layer_sums_in_float32(rows):
    x, w, gain = (randoms(*shape).astype(BFLOAT16) for shape in ((rows, 512), (512, 300), (512,)))
    model = make_model(
        "n = RMSNormalization(x, gain) y = MatMul(n, w)", {"x": x}, 23, w=w, gain=gain
    )
    (y,) = run(model, {"x": x})
    x, w, gain = map(np.float64, (x, w, gain))
    expected = (x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * gain) @ w
    assert y.dtype == BFLOAT16
    assert_allclose(np.float64(y), expected, rtol=2**-8, atol=1e-3)


def test_uint64_arithmetic_has_no_sign():
    a, b = UINT64S[:, None], UINT64S[1:]
    nodes = """sum = Add(a, b) quotient = Div(a, b) rest = Mod(a, b) most = Max(a, b)
               below = Less(a, b) sign = Sign(a) size = Abs(a) wide = Cast<to=1>(a)"""
    expected = (a + b, a // b, a % b, np.maximum(a, b), a < b, np.sign(a), a, np.float32(a))
    outputs = "sum quotient rest most below sign size wide"
    assert_gives(nodes, {"a": a, "b": b}, *expected, outputs=outputs)


@pytest.mark.usefixtures("both_kernel_families")
def test_uint64_is_ordered_and_multiplied_with_no_sign():
    x = np.random.default_rng(0).permutation(UINT64S)
    nodes = """most = ReduceMax<keepdims=0>(x) at = ArgMin(x) top, places = TopK(x, k)
               dot = MatMul(x, x) shrunk = Shrink<lambd=1.5, bias=1.0>(x)
               kept = ScatterElements<reduction="max">(x, first, x)"""
    expected = (
        np.array(x.max()),
        x.argmin(keepdims=True),
        UINT64S[:-5:-1],
        np.array(np.uint64(sum(n * n for n in x.tolist()) % 2**64)),
        np.where(x > 1, x - np.uint64(1), np.uint64(0)),
        np.append(x.max(), x[1:]),
    )
    outputs, first = "most at top dot shrunk kept", np.zeros(x.size, np.int64)
    assert_gives(nodes, {"x": x}, *expected, outputs=outputs, k=ints(4), first=first)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_bitwise_operators_and_shifts_by_any_count(dtype):
    a = np.append(UINT64S, np.uint64(0x9E3779B97F4A7C15)).astype(dtype)[:, None]
    b = ints(0, 1, 7, 8, 15, 16, 31, 32, 33, 63, 64, 100, 2**32 + 1, -1).astype(dtype)
    nodes = """both = BitwiseAnd(a, b) either = BitwiseOr(a, b) one = BitwiseXor(a, b)
               flipped = BitwiseNot(a) left = BitShift<direction="LEFT">(a, b)
               right = BitShift<direction="RIGHT">(a, b)"""
    expected = (a & b, a | b, a ^ b, ~a, a << b, a >> b)
    assert_gives(nodes, {"a": a, "b": b}, *expected, outputs="both either one flipped left right")


def test_the_remainder_of_floats_has_the_sign_of_the_divisor_even_if_it_is_zero():
    x = floats(0, -0.0, 2, -2, 5.5, -6, 1e30, np.inf, -np.inf, np.nan)
    with np.errstate(invalid="ignore"):
        expected = np.remainder(x[:, None], x)
    assert_gives("y = Mod(a, b)", {"a": x[:, None], "b": x}, expected)
