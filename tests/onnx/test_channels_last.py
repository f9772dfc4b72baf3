"""Winograd's convolution in models, and the layers that keep its order of channels."""

import numpy as np
import pytest

from gpuact._kernels import winograd
from tests.conftest import shared_device
from tests.onnx.small_models import assert_agree, check, ints, make_model, on_cpu, randoms

SAME = "Conv<pads=[1, 1, 1, 1]>"


@pytest.fixture(autouse=True)
def _kernels_of_a_software_adapter(make_default):
    """The software kernel family uses Winograd's method for 64 channels or more."""
    make_default(shared_device(family="software"))


def weight(filters, channels, taps=3):
    return randoms(filters, channels, taps, taps) / np.float32(taps * channels**0.5)


def labels(session, feeds):
    return [label for kernel in session.explain(feeds).kernels for label in kernel]


@pytest.mark.parametrize(
    ("family", "channels"), [("software", 64), pytest.param("gpu", 128, marks=pytest.mark.slow)]
)
def test_a_residual_network_changes_its_layout_only_at_its_ends(family, channels, make_default):
    make_default(shared_device(family=family))
    feeds = {"x": randoms(2, channels, 13, 12)}
    nodes = f"""
        p = Relu(x)  a = {SAME}(p, w, b)  r = Relu(a)  c = {SAME}(r, w)  s = Add(c, p)
        narrow = Conv(s, one)  half = Conv<strides=[2, 2], dilations=[2, 1]>(narrow, last)
        y = Tanh(half)"""
    weights = {"w": weight(channels, channels), "b": randoms(channels)}
    session = check(nodes, feeds, one=weight(48, channels, 1), last=weight(36, 48), **weights)
    found = labels(session, feeds)
    assert (found.count("winograd_conv2d"), found.count("relayout")) == (2, 2)
    assert session.explain(feeds).relayouts == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "reader",
    [
        "y = MaxPool<kernel_shape=[2, 2]>(a)",
        "y = Concat<axis=1>(a, x)",
        "y = Conv<group=64>(a, depthwise)",
        "y = Softmax<axis=1>(a)",
        "y = Transpose<perm=[0, 2, 3, 1]>(a)",
        "f = Reshape(a, flat)  y = Sigmoid(f)",
        "m = GlobalAveragePool(a)  y = Mul(m, a)",
        "p, q = Split<axis=1, num_outputs=2>(a)  c = Conv(q, half)  y = Add(c, p)",
    ],
)
def test_any_layer_may_read_its_result(reader):
    constants = {"depthwise": weight(64, 1), "flat": ints(2, 8, -1), "half": weight(32, 32, 1)}
    check(
        f"a = {SAME}(x, w)  {reader}", {"x": randoms(2, 64, 12, 11)}, w=weight(64, 64), **constants
    )


def test_a_weight_may_start_inside_a_constant():
    nodes = f"""a = {SAME}(x, w)  pixels = Reshape(a, flat)
        taken = Gather(stack, second)  turned = Transpose(taken)  y = MatMul(turned, pixels)"""
    constants = {"stack": randoms(3, 64, 32), "second": np.int64(1), "flat": ints(1, 64, -1)}
    check(nodes, {"x": randoms(1, 64, 12, 12)}, w=weight(64, 64), **constants)


def test_a_nan_or_a_huge_pixel_reaches_only_the_windows_that_hold_it():
    x = randoms(1, 64, 12, 12)
    x[0, 3, 4, 5], x[0, 9, 9, 2] = np.nan, 1e30
    model = make_model(f"y = {SAME}(x, w)", {"x": x}, w=weight(64, 64))
    session = check(f"y = {SAME}(x, w)", {"x": x}, w=weight(64, 64))
    (found,), (expected,) = session.run(None, {"x": x}), on_cpu(model, {"x": x})
    ordinary = np.abs(expected) < 1e3
    assert_agree([found[ordinary]], [expected[ordinary]])


def test_a_large_image_goes_a_run_of_tiles_at_a_time(monkeypatch):
    monkeypatch.setattr(winograd, "_WORKSPACE_BYTES", 2**17)
    feeds = {"x": randoms(2, 64, 13, 12)}
    plan = check(f"y = {SAME}(x, w)", feeds, w=weight(64, 64)).explain(feeds)
    assert plan.dispatches == 1 + 3 * 3


def test_one_weight_serves_sizes_that_read_it_in_different_forms():
    nodes = f"a = {SAME}(x, w)  b = Conv<strides=[2, 2]>(a, v)  c = {SAME}(b, v)  y = Add(c, b)"
    weights = {"w": weight(64, 64), "v": weight(64, 64)[::-1].copy()}
    session = check(nodes, {"x": randoms(1, 64, 12, 12)}, **weights)
    for side in (5, 26):
        feeds = {"x": randoms(1, 64, side, side)}
        assert_agree(session.run(None, feeds), on_cpu(make_model(nodes, feeds, **weights), feeds))


def test_integers_and_weights_that_are_fed_keep_the_direct_method():
    codes = np.random.default_rng(0).integers(0, 256, (64, 64, 12, 12), np.uint8)
    feeds = {"x": codes[:1]}
    exact = check("y = ConvInteger<pads=[1, 1, 1, 1]>(x, w)", feeds, w=codes[:, :, :3, :3].copy())
    assert "winograd_conv2d" not in labels(exact, feeds)
    feeds = {"x": randoms(1, 64, 12, 12), "w": weight(64, 64)}
    assert "winograd_conv2d" not in labels(check(f"y = {SAME}(x, w)", feeds), feeds)
