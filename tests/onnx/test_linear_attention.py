"""Linear attention and the layers around it, against ONNX Runtime or ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import gpuact as ga
from gpuact._kernels import linear_attention
from tests.onnx.small_models import assert_agree, check, make_model, randoms, session_of


def feeds_for(queries=2, keys=2, values=2, tokens=5, decays=1):
    """Heads have keys of 12 numbers and values of 20."""
    return {
        "q": randoms(2, tokens, queries * 12),
        "k": randoms(2, tokens, keys * 12)[::-1] / 5,
        "v": randoms(2, tokens, values * 20),
        "s": randoms(2, values, 12, 20),
        "g": -np.abs(randoms(2, tokens, values * decays)) / 4,
        "b": 1 / (1 + np.exp(randoms(2, tokens, values))),
    }


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(
    ("rule", "inputs", "heads", "decays"),
    [
        ("gated_delta", "q, k, v, s, g, b", (6, 2, 2), 1),
        ("gated_delta", "q, k, v, s, g, b", (2, 2, 4), 12),
        ("linear", "q, k, v", (2, 2, 2), 1),
    ],
)
def test_each_way_to_share_heads(rule, inputs, heads, decays):
    settings = f'update_rule="{rule}", q_num_heads={heads[0]}, kv_num_heads={heads[2]}'
    node = f"y, last = com.microsoft.LinearAttention<{settings}>({inputs})"
    check(node, feeds_for(*heads, decays=decays), outputs="y last")


@pytest.mark.parametrize("outputs", ["y last", "y last every"])
@pytest.mark.parametrize("tokens", [0, 11])
def test_the_state_carries_on_from_one_launch_to_the_next(outputs, tokens, monkeypatch):
    monkeypatch.setattr(linear_attention, "LOOP_BUDGET", 200)
    settings, feeds = "q_num_heads=2, kv_num_heads=2, v_num_heads=4", feeds_for(2, 2, 4, tokens)
    node = f"{outputs.replace(' ', ', ')} = LinearAttention<{settings}>(q, k, v, s, g, b)"
    expected = ReferenceEvaluator(make_model(node, feeds, 29, outputs)).run(None, feeds)
    assert_agree(session_of(node, feeds, opset=29, outputs=outputs).run(None, feeds), expected)


@pytest.mark.parametrize("length", [1, 9])
def test_a_causal_convolution_with_its_history(length):
    node = 'y, next = com.microsoft.CausalConvWithState<activation="silu", dilation=2>(x, w, b, s)'
    feeds = {"x": randoms(2, 5, length), "s": randoms(2, 5, 6)}
    check(node, feeds, outputs="y next", w=randoms(5, 1, 4), b=randoms(5))


@pytest.mark.parametrize("rows", [2, 40])
def test_a_grouped_product_copies_no_matrix(rows):
    w, b = randoms(6, 96, 80), randoms(6, 80)
    feeds = {"x": randoms(rows, 96), "i": np.random.default_rng(0).integers(0, 6, (rows, 2))}
    session = session_of("y = GroupedMatMul(x, w, i, b)", feeds, opset=29, w=w, b=b)
    expected = np.einsum("mk,mskn->msn", feeds["x"], np.float64(w)[feeds["i"]]) + b[feeds["i"]]
    assert_agree(session.run(None, feeds), [np.float32(expected)])
    assert session.explain(feeds).peak_bytes < rows * w[0].nbytes / 4
    with pytest.raises(ga.GpuactError, match=r"GroupedMatMul.*group_indices"):
        session.run(None, feeds | {"i": feeds["i"] - 6})


@pytest.mark.parametrize(
    ("heads", "inputs", "message"),
    [
        (5, "q, k, v, s, g, b", "does not hold 5 heads"),
        (0, "q, k, v, s, g, b", "does not hold 0 heads"),
        (3, "q, k, v, s, g, b", "cannot be paired"),
        (2, "q, k, v, s", "decay must be given for the gated rules"),
        (2, "q, k, v, q, g, b", "past_state has shape"),
        (2, "q, k, v, s, v, b", "decay has shape .* must hold either 1 or"),
    ],
)
def test_bad_input_names_the_node_and_the_cause(heads, inputs, message):
    node, feeds = (
        f"y, t = LinearAttention<q_num_heads={heads}, kv_num_heads=2>({inputs})",
        feeds_for(),
    )
    with pytest.raises(ga.GpuactError, match=f"LinearAttention.*{message}"):
        session_of(node, feeds, opset=29).run(None, feeds)
