"""RNN, GRU and LSTM, against ONNX Runtime's CPU provider."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import gpuact as ga
from gpuact._kernels import recurrence
from tests.onnx.small_models import assert_agree, make_model, on_cpu, randoms, session_of

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH_WAYS = 'direction="bidirectional"'


def layer(op, attributes="", steps=5, batch=3, hidden=6, given="b lens h c p", dtype="float32"):
    """A node, its feeds, and the rest of what `make_model` takes."""
    directions, rows = 1 + ("bidirectional" in attributes), GATES[op] * hidden
    rng = np.random.default_rng(0)

    def numbers(*shape, size=1.0):
        return (size * rng.standard_normal(shape)).astype(dtype)

    inputs = {
        "x": numbers(steps, batch, 7),
        "w": numbers(directions, rows, 7, size=0.4),
        "r": numbers(directions, rows, hidden, size=0.7 / hidden**0.5),
        "b": numbers(directions, 2 * rows, size=0.3),
        "lens": (steps - 2 * np.arange(batch, dtype=np.int32)) % (steps + 1),
        "h": numbers(directions, batch, hidden),
    }
    if op == "LSTM":
        inputs |= {"c": numbers(directions, batch, hidden), "p": numbers(directions, 3 * hidden)}
    names = [name if name in ("x", "w", "r", *given.split()) else '""' for name in inputs]
    outputs = ["y", "last_h", "last_c"][: 2 + (op == "LSTM")]
    settings = ", ".join(filter(None, [f"hidden_size={hidden}", attributes]))
    node = f"{', '.join(outputs)} = {op}<{settings}>({', '.join(names)})"
    feeds = {name: inputs[name] for name in ("x", "lens", "h", "c") if name in names}
    weights = {name: inputs[name] for name in "wrbp" if name in names}
    return node, feeds, {"outputs": " ".join(outputs), **weights}


def check(node, feeds, options, tolerance=1e-5):
    session = session_of(node, feeds, **options)
    expected = on_cpu(make_model(node, feeds, **options), feeds)
    assert_agree(session.run(None, feeds), expected, tolerance)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", BOTH_WAYS),
        ("GRU", BOTH_WAYS),
        ("GRU", f"{BOTH_WAYS}, linear_before_reset=1"),
        ("LSTM", BOTH_WAYS),
        ("RNN", 'direction="reverse", clip=0.5'),
        ("GRU", 'direction="reverse", clip=0.5'),
        ("LSTM", 'direction="reverse", clip=0.5'),
        ("LSTM", "input_forget=1"),
    ],
)
def test_each_cell_with_every_input(op, attributes):
    check(*layer(op, attributes))


@pytest.mark.parametrize(
    ("op", "names", "numbers"),
    [
        ("RNN", "Relu Affine", "activation_alpha=[0.5], activation_beta=[0.25]"),
        ("GRU", "HardSigmoid Elu Sigmoid LeakyRelu", "activation_alpha=[0.3, 0.7]"),
        (
            "LSTM",
            "HardSigmoid ScaledTanh Softsign Sigmoid ThresholdedRelu Softplus",
            "activation_alpha=[0.3, 0.7, 0.1], activation_beta=[0.4, 1.5]",
        ),
    ],
)
def test_each_direction_has_its_own_activations(op, names, numbers):
    listed = ", ".join(f'"{name}"' for name in names.split())
    check(*layer(op, f"{BOTH_WAYS}, activations=[{listed}], {numbers}"))


@pytest.mark.parametrize("opset", [7, 14, 22])
def test_only_the_required_inputs(opset):
    node, feeds, options = layer("LSTM", given="")
    check(node, feeds, options | {"opset": opset})


def test_an_item_of_no_steps():
    node, feeds, options = layer("LSTM", BOTH_WAYS)
    check(node, feeds | {"lens": np.int32([0, 2, 4])}, options)


def test_the_batch_may_come_first():
    """ONNX Runtime does not support layout=1, so it runs the same layer with layout=0."""
    node, feeds, options = layer("LSTM", BOTH_WAYS)
    y, *last = on_cpu(make_model(node, feeds, **options), feeds)
    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in feeds.items()}
    session = session_of(node.replace("<", "<layout=1, "), swapped, **options)
    expected = [y.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in last)]
    assert_agree(session.run(None, swapped), expected)


def test_float16_keeps_its_state_in_float32():
    node, feeds, options = layer("LSTM", steps=40, hidden=8, given="b", dtype="float16")
    wide = {name: x if name == "outputs" else np.float32(x) for name, x in options.items()}
    wide_feeds = {"x": np.float32(feeds["x"])}
    expected = on_cpu(make_model(node, wide_feeds, **wide), wide_feeds)
    for ours, theirs in zip(session_of(node, feeds, **options).run(None, feeds), expected):
        assert ours.dtype == np.float16
        np.testing.assert_allclose(ours, theirs, rtol=2**-11, atol=2e-6)


def test_nan_stays_in_its_own_item():
    node, feeds, options = layer("GRU", given="")
    feeds["x"][2, 1, 0] = np.nan
    y, _ = session_of(node, feeds, **options).run(None, feeds)
    wanted = np.zeros(y.shape, bool)
    wanted[2:, :, 1] = True
    np.testing.assert_array_equal(np.isnan(y), wanted)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0)])
def test_an_empty_input(steps, batch):
    node, feeds, options = layer("GRU", steps=steps, batch=batch, given="b")
    y, last = session_of(node, feeds, **options).run(None, feeds)
    assert (y.shape, last.shape, last.any()) == ((steps, 1, batch, 6), (1, batch, 6), False)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(
    ("op", "hidden", "batch"), [("LSTM", 188, 1), ("LSTM", 185, 6), ("GRU", 212, 5)]
)
def test_a_state_that_many_workgroups_share(op, hidden, batch):
    check(*layer(op, BOTH_WAYS, steps=4, batch=batch, hidden=hidden))


@pytest.mark.usefixtures("both_kernel_families")
def test_a_large_batch():
    check(*layer("GRU", steps=2, batch=129))


@pytest.mark.usefixtures("both_kernel_families")
def test_steps_carry_on_from_one_launch_to_the_next(monkeypatch):
    monkeypatch.setattr(recurrence, "LOOP_BUDGET", 200)
    check(*layer("GRU", BOTH_WAYS, steps=23))


@pytest.mark.slow
@pytest.mark.usefixtures("both_kernel_families")
def test_more_steps_than_an_invocation_may_loop():
    check(*layer("LSTM", steps=70_000, batch=1, hidden=4, given="b"), 1e-4)


@pytest.mark.parametrize(("hidden", "dispatches"), [(16, 0), (188, 27)])
def test_more_steps_take_no_new_pipeline_and_no_readback(hidden, dispatches, counted):
    node, feeds, options = layer("LSTM", steps=3, batch=4, hidden=hidden, given="b")
    session, longer = session_of(node, feeds, **options), {"x": randoms(30, 4, 7)}
    session.run(None, feeds)
    with counted() as used:
        session.run(None, longer)
    assert (used.pipelines_compiled, used.readbacks) == (0, 1)
    assert session.explain(longer).dispatches - session.explain(feeds).dispatches == dispatches


@pytest.mark.torch
def test_a_bidirectional_lstm_is_pytorch_s_once_the_gates_are_reordered():
    import torch

    torch.manual_seed(0)
    module, x = torch.nn.LSTM(7, 10, bidirectional=True), randoms(9, 2, 7)

    def stacked(name):
        pair = [getattr(module, f"{name}_l0{end}").detach().numpy() for end in ("", "_reverse")]
        return np.stack([np.concatenate([np.split(x, 4)[n] for n in (0, 3, 1, 2)]) for x in pair])

    weights = {"w": stacked("weight_ih"), "r": stacked("weight_hh")}
    bias = np.concatenate([stacked("bias_ih"), stacked("bias_hh")], 1)
    node = f"y, h, c = LSTM<hidden_size=10, {BOTH_WAYS}>(x, w, r, b)"
    y, h, c = session_of(node, {"x": x}, outputs="y h c", b=bias, **weights).run(None, {"x": x})
    with torch.no_grad():
        outputs, last = module(torch.tensor(x))
    found = [y.swapaxes(1, 2).reshape(9, 2, 20), h, c]
    assert_agree(found, [tensor.numpy() for tensor in (outputs, *last)])


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(
    ("hidden", "batch", "kind", "per_channel"),
    [
        (6, 1, QuantType.QUInt8, False),
        (8, 5, QuantType.QInt8, True),
    ],
)
def test_a_dynamically_quantised_lstm(hidden, batch, kind, per_channel, tmp_path):
    """The tolerance is far below one 8-bit step, so each rounding must be ONNX Runtime's."""
    node, feeds, options = layer("LSTM", BOTH_WAYS, batch=batch, hidden=hidden, given="b h c p")
    model, path = make_model(node, feeds, **options), tmp_path / "quantised.onnx"
    for output, rank in zip(model.graph.output, (4, 3, 3)):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, 1, [None] * rank))
    # Without reduce_range, ONNX Runtime's own products saturate on some processors.
    quantize_dynamic(model, path, per_channel=per_channel, reduce_range=True, weight_type=kind)
    assert [x.op_type for x in onnx.load(path).graph.node] == ["DynamicQuantizeLSTM"]
    assert_agree(ga.onnx.InferenceSession(path).run(None, feeds), on_cpu(path, feeds), 1e-4)


@pytest.mark.parametrize(
    ("attributes", "changed", "message"),
    [
        ("", {"lens": np.int32([1, 6, 1])}, "sequence_lens"),
        ("", {"lens": np.int32([1, -1, 1])}, "sequence_lens"),
        ("", {"h": randoms(1, 2, 6)}, r"initial_h has shape \(1, 2, 6\), and must have"),
        ("", {"x": randoms(5, 3, 8)}, "W has shape"),
        ('direction="sideways"', {}, "direction is 'sideways'"),
        ('activations=["Tanh"]', {}, "it takes 2 activations, not 1"),
        ('activations=["Tanh", "x); }"]', {}, "is not one of relu"),
        ('activations=["Tanh", "Affine"]', {}, "Give its activation_alpha"),
        ("clip=-1.0", {}, "must be positive"),
    ],
)
def test_bad_input_names_the_node_and_the_cause(attributes, changed, message):
    node, feeds, options = layer("GRU", attributes)
    with pytest.raises(ga.GpuactError, match=f"GRU.*{message}"):
        session_of(node, feeds, **options).run(None, feeds | changed)
