"""An op that an exporter wrote as primitives is recognised, and a look-alike pattern is not."""

import numpy as np
import pytest

from tests.onnx.small_models import check, floats, ints, randoms, session_of

FEEDS = {"x": randoms(2, 3, 8) * 2}
NUMBERS = {
    "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": floats(6), "zero": 0.0, "top": 6.0,
    "root2": 2**0.5, "inverse": 0.5**0.5, "cubic": 0.044715, "scale": 0.7978845608, "eps": 1e-5,
    "quick": 1.702, "near": 1.41, "tall": np.full((1, 1, 1, 1), 0.5, np.float32),
}  # fmt: skip
MOMENTS = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) q = Pow(d, two)"
SPREAD = "v = ReduceMean<axes=[-1]>(q) w = Add(v, eps) s = Sqrt(w)"
POWERS = "m = ReduceMax<axes=[1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum<axes=[1]>(e)"
ERF = "e = Erf(a) g = Add(e, one)"
SPELLINGS = [
    ("gelu", f"a = Div(x, root2) {ERF} p = Mul(x, g) y = Mul(p, half)"),
    ("gelu", f"a = Mul(inverse, x) {ERF} h = Mul(half, x) y = Mul(h, g)"),
    ("gelu", f"a = Div(x, root2) {ERF} h = Mul(g, tall) y = Mul(x, h)"),
    ("gelu", "c = Pow(x, three) k = Mul(cubic, c) s = Add(x, k) a = Mul(s, scale) t = Tanh(a) "
             "g = Add(one, t) h = Mul(x, half) y = Mul(h, g)"),
    ("silu", "s = Sigmoid(x) y = Mul(s, x)"),
    ("swish", "a = Mul(x, quick) s = Sigmoid(a) y = Mul(x, s)"),
    ("mish", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)"),
    ("hardswish", "h = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, h)"),
    ("hardswish", "a = Add(x, three) c = Clip(a, zero, top) p = Mul(x, c) y = Div(p, six)"),
    ("layer_norm", f"{MOMENTS} {SPREAD} y = Div(d, s)"),
    ("rms_norm", f"q = Mul(x, x) {SPREAD} r = Reciprocal(s) y = Mul(x, r)"),
    ("softmax", f"{POWERS} y = Div(e, s)"),
    ("log_softmax", f"{POWERS} l = Log(s) y = Sub(d, l)"),
]  # fmt: skip
LOOK_ALIKES = [
    f"a = Div(x, near) {ERF} p = Mul(x, g) y = Mul(p, half)",
    "h = HardSigmoid(x) y = Mul(x, h)",
    "n = Neg(x) s = Sigmoid(n) y = Mul(s, x)",
    "s = Sigmoid(x) y = Div(x, s)",
    f"m = ReduceMean<axes=[1]>(x) d = Sub(x, m) q = Pow(d, two) {SPREAD} y = Div(d, s)",
    f"{MOMENTS} {SPREAD} y = Div(x, s)",
    f"{POWERS} y = Div(d, s)",
]


@pytest.mark.parametrize(("name", "nodes"), SPELLINGS)
def test_a_spelled_out_op_is_recognised(name, nodes):
    (kernel,) = check(nodes, FEEDS, opset=12, **NUMBERS).explain(FEEDS).kernels
    assert set(kernel) - {"copy"} == {name}


@pytest.mark.parametrize("nodes", LOOK_ALIKES)
def test_a_look_alike_keeps_its_own_meaning(nodes):
    check(nodes, FEEDS, opset=12, **NUMBERS)


def test_a_step_inside_a_pattern_may_be_an_output():
    check("s = Sigmoid(x) y = Mul(s, x)", FEEDS, outputs="y s")


IMAGES = {"x": randoms(1, 3, 6, 6)}
LAYER = {"w": randoms(4, 3, 3, 3), "b": randoms(4), "v": np.abs(randoms(4)) + 0.1, "k": -randoms(4)}
NORM = "n = BatchNormalization(c, b, k, k, v) y = Relu(n)"


def test_padding_and_batch_norm_join_the_convolution():
    nodes = f"p = Pad(x, pads) c = Conv<pads=[1, 0, 0, 0]>(p, w, b) {NORM}"
    session = check(nodes, IMAGES, pads=ints(0, 0, 0, 1, 0, 0, 2, 1), **LAYER)
    (kernel,) = session.explain(IMAGES).kernels
    assert kernel == ("conv2d", "add", "subtract", "multiply", "add", "relu")


def test_a_convolution_with_another_reader_and_padding_with_ones_stay_as_they_are():
    nodes = f"p = Pad(x, pads, one) c = Conv(p, w) {NORM}"
    check(nodes, IMAGES, outputs="y c", pads=ints(0, 0, 1, 1, 0, 0, 1, 1), one=1.0, **LAYER)


def test_the_scales_of_attention_take_no_dispatch():
    nodes = "q = Mul(x, half) t = Transpose<perm=[0, 2, 1]>(x) k = Mul(scale, t) y = MatMul(q, k)"
    assert check(nodes, FEEDS, **NUMBERS).explain(FEEDS).dispatches == 1


def test_float16_attention_keeps_weights_that_float16_cannot_hold():
    feeds = {"x": np.array([[0, -18]], np.float16), "v": np.array([[0], [60000]], np.float16)}
    (y,) = session_of("p = Softmax(x) y = MatMul(p, v)", feeds).run(None, feeds)
    np.testing.assert_allclose(y, 60000 * np.exp(-18), 1e-3)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Mul(x, small) y = MatMul(s, w)",
        "s = Div(x, large) y = MatMul(s, w)",
        "s = Mul(small, x) y = Gemm<transB=1>(v, s)",
    ],
)
def test_a_scale_before_a_product_keeps_its_sums_finite(both_kernel_families, nodes):
    feeds = {"x": np.full((12, 64), 1e37, np.float32)}
    ones = {"w": np.ones((64, 1), np.float32), "v": np.ones((12, 64), np.float32)}
    (y,) = session_of(nodes, feeds, small=1 / 64, large=64.0, **ones).run(None, feeds)
    np.testing.assert_allclose(y, 1e37, 1e-5)


@pytest.mark.parametrize(
    ("pixel", "weights", "scale", "expected"),
    # With the scale in the weights, these would be inf − inf and 0 × inf.
    [(1e37, (1, -1), 1e3, 0), (np.inf, (1e-30, 1e-30), 1e-30, np.inf)],
)
def test_a_batch_norm_does_not_change_what_a_convolution_sums(pixel, weights, scale, expected):
    feeds = {"x": np.full((1, 2, 1, 1), pixel, np.float32)}
    numbers = {"w": floats(*weights).reshape(1, 2, 1, 1), "s": floats(scale), "zero": floats(0)}
    nodes = "c = Conv(x, w) y = BatchNormalization(c, s, zero, zero, one)"
    (y,) = check(nodes, feeds, one=floats(1), **numbers).run(None, feeds)
    assert y.item() == expected


def test_padding_joins_a_convolution_along_one_axis():
    feeds, nodes = {"x": randoms(2, 3, 9)}, "p = Pad(x, pads) y = Conv(p, w)"
    session = check(nodes, feeds, pads=ints(0, 0, 2, 0, 0, 1), w=randoms(4, 3, 3))
    assert session.explain(feeds).dispatches == 1
