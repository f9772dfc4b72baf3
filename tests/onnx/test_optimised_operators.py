"""The float operators that ONNX Runtime's optimiser writes, against its CPU provider.

Those that the provider lacks are compared with the nodes that they stand for.
"""

import numpy as np
import pytest

import gpuact as ga
from tests.onnx.small_models import (
    assert_agree,
    check,
    ints,
    make_model,
    on_cpu,
    randoms,
    session_of,
)
from tests.onnx.test_attention_operators import node_of

ITEMS, COUNT, PAST, HEADS, SIZE = 2, 3, 4, 2, 4
LAYER = {"x": randoms(ITEMS, COUNT, 6), "w": randoms(6, 24) / 2, "bias": randoms(24)}
CACHE = {"past": randoms(2, ITEMS, HEADS, PAST, SIZE)}
HOLES = np.int32([[0, 0, 1, 0, 1, 1, 1], [1, 0, 1, 1, 0, 1, 0]])


def attention(feeds, attributes="", outputs="y"):
    formal = "x w bias mask past scores past_length"
    attributes = f"num_heads={HEADS}, {attributes}"
    return node_of("com.microsoft.Attention", formal, feeds, attributes, outputs)


def check_as(nodes, feeds, plain, plain_feeds=None, outputs="y", **constants):
    """Compares with `plain`, the same computation in nodes that the CPU provider supports."""
    plain_feeds = plain_feeds or feeds
    expected = on_cpu(make_model(plain, plain_feeds, 20, outputs, **constants), plain_feeds)
    assert_agree(session_of(nodes, feeds, outputs=outputs).run(None, feeds), expected)


ATTENTION_FORMS = {
    "plain": ({}, "scale=0.3"),
    "lengths": ({"mask": np.int32([3, 1])}, ""),
    "ends and starts": ({"mask": np.int32([3, 2, 1, 0])}, ""),
    "lengths and offsets": ({"mask": np.int32([3, 1, 0, 3, 6, 0, 3, 6])}, ""),
    "an item with no key": ({"mask": np.int32([[1, 0, 1], [0, 0, 0]])}, "mask_filter_value=-3.0"),
    "a mask for each query": ({"mask": np.int32(randoms(2, 3, 3) > 0)}, "mask_filter_value=-3.0"),
    "one number for all keys": ({"mask": np.int32([[0]])}, ""),
    "scores": ({"scores": randoms(1, 2, 3, 3), "mask": np.int32([3, 2])}, ""),
    "narrow values": ({"w": randoms(6, 22), "bias": randoms(22)}, "qkv_hidden_sizes=[8, 8, 6]"),
    "padded on the left": ({"mask": HOLES[:, :3]}, "unidirectional=1, mask_filter_value=-3.0"),
    "a past": (CACHE | {"mask": HOLES}, ""),
    "a causal past": (CACHE | {"mask": np.int32([7, 6, 2, 0])}, "unidirectional=1"),
    "an empty past": ({"past": CACHE["past"][:, :, :, :0]}, "unidirectional=1"),
}


@pytest.mark.parametrize("form", ATTENTION_FORMS)
def test_attention(form):
    more, attributes = ATTENTION_FORMS[form]
    feeds, outputs = LAYER | more, "y present" if "past" in more else "y"
    session = check(attention(feeds, attributes, outputs), feeds, outputs=outputs)
    assert any("attention" in kernel for kernel in session.explain(feeds).kernels)


def test_attention_in_float16_with_no_bias():
    feeds = {name: np.float16(LAYER[name]) for name in "xw"}
    wide = {name: np.float32(x) for name, x in feeds.items()} | {"bias": 0 * LAYER["bias"]}
    (expected,) = on_cpu(make_model(attention(wide), wide), wide)
    assert_agree(session_of(attention(feeds), feeds).run(None, feeds), [np.float16(expected)])


def test_attention_reads_the_rows_of_its_positions_in_a_mask_of_the_longest_sequence():
    mask = np.int32(randoms(ITEMS, 1, 9, 9) > -0.5)
    feeds = LAYER | CACHE | {"mask": mask}
    plain = feeds | {"mask": mask[:, 0, PAST : PAST + COUNT, : PAST + COUNT].copy()}
    node = attention(feeds, outputs="y present")
    check_as(node, feeds, node, plain, "y present")


def test_attention_writes_into_a_shared_past():
    feeds = LAYER | CACHE
    y, present = on_cpu(
        make_model(attention(feeds, "unidirectional=1", "y z"), feeds, outputs="y z"), feeds
    )
    room = np.full((2, ITEMS, HEADS, 9, SIZE), np.nan, np.float32)
    room[:, :, :, :PAST] = CACHE["past"]
    feeds |= {"past": room.copy(), "past_length": np.array(PAST, np.int32)}
    node = attention(feeds, "unidirectional=1, past_present_share_buffer=1", "y z")
    room[:, :, :, : PAST + COUNT] = present
    assert_agree(session_of(node, feeds, outputs="y z").run(None, feeds), [y, room])


@pytest.mark.parametrize("turned", [0, 2])
def test_attention_turns_queries_and_keys_as_gpt_neox(turned):
    feeds = LAYER | CACHE
    size = turned or SIZE
    angles = np.outer(np.arange(PAST + COUNT), 10000.0 ** -(np.arange(0, size, 2) / size))
    rotary = f"com.microsoft.RotaryEmbedding <num_heads=2, rotary_embedding_dim={size}>"
    plain = f"""xw = MatMul(x, w) all = Add(xw, bias) q, k, v = Split <axis=2, num_outputs=3> (all)
        tq = {rotary} (q, start, cos, sin) tk = {rotary} (k, start, cos, sin)
        pk = Gather(past, zero) pv = Gather(past, one)
        y, ks, vs = com.microsoft.MultiHeadAttention <num_heads=2>
            (tq, tk, v, "", "", "", pk, pv)"""
    tables = {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}
    node = attention(feeds, f"do_rotary=1, rotary_embedding_dim={turned}")
    check_as(node, feeds, plain, start=ints(PAST), zero=0, one=1, **tables)


@pytest.mark.parametrize(
    ("more", "attributes", "complaint"),
    [
        ({"mask": np.int32([1, 2, 3])}, "", "mask's length"),
        ({"mask": HOLES}, "", r"mask has shape \(2, 7\)"),
        ({}, "qkv_hidden_sizes=[8, 8, 4]", "add up to the weights' 24 columns"),
        ({"past": randoms(2, 2, 3, 4, 4)}, "", "its past has shape"),
        (CACHE | {"past_length": np.int32([2])}, "past_present_share_buffer=1", "from 0 to 1"),
    ],
)
def test_attention_names_what_does_not_fit(more, attributes, complaint):
    feeds = LAYER | more
    with pytest.raises(ga.GpuactError, match=f"Attention node 'y'.*{complaint}"):
        session_of(attention(feeds, attributes), feeds).run(None, feeds)


EMBEDDING = {
    "ids": np.int32([[4, 0, 6], [2, 2, 1]]),
    "words": randoms(7, 8),
    "places": randoms(5, 8),
    "gamma": randoms(8),
    "beta": randoms(1, 8)[0],
}


def embedding(feeds):
    formal = "ids kinds words places segments gamma beta mask positions"
    return node_of("com.microsoft.EmbedLayerNormalization", formal, feeds, "", "y lengths sum")


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"kinds": np.int32([[0, 1, 1], [1, 0, 0]]), "segments": randoms(2, 8)},
        {"mask": np.int32([[1, 1, 0], [1, 2, 0]]), "positions": np.int32([[4, 2, 3]])},
    ],
    ids=["words alone", "segments", "a mask and positions"],
)
def test_embed_layer_normalization(more):
    feeds = EMBEDDING | more
    node = embedding(feeds)
    # ONNX Runtime wants to know the sizes of these as it loads.
    weights = {name: feeds.pop(name) for name, x in list(feeds.items()) if x.dtype.kind == "f"}
    check(node, feeds, outputs="y lengths sum", **weights)


@pytest.mark.parametrize(
    ("ids", "name"), [([[0, -1]], "input_ids"), ([[7]], "input_ids"), ([[0] * 6], "position_ids")]
)
def test_a_token_outside_its_table_names_the_node(ids, name):
    feeds = EMBEDDING | {"ids": np.int32(ids)}
    with pytest.raises(IndexError, match=f"EmbedLayerNormalization node 'y', {name}"):
        session_of(embedding(feeds), feeds).run(None, feeds)


def test_layer_normalization_before_onnx_had_it():
    feeds = {"x": randoms(2, 3, 8), "gamma": randoms(8), "beta": randoms(1, 8)[0]}
    check("y = LayerNormalization <epsilon=0.01> (x, gamma, beta)", feeds, opset=11)


IMAGES = {"x": randoms(2, 4, 5, 6), "w": randoms(6, 2, 3, 2), "b": randoms(6)}


@pytest.mark.parametrize(
    "attributes",
    [
        'activation="Relu", pads=[1, 0, 1, 1]',
        'activation="Clip", activation_params=[-0.5, 2.0], auto_pad="SAME_LOWER"',
        'activation="HardSigmoid", activation_params=[0.3, 0.4], pads=[0, 1, 2, 0]',
        'activation="LeakyRelu", activation_params=[0.3], pads=[2, 0, 2, 1], dilations=[2, 1]',
    ],
)
def test_fused_conv_adds_before_its_activation(attributes):
    feeds = IMAGES | {"z": randoms(2, 6, 5, 6)}
    session = check(f"y = com.microsoft.FusedConv <group=2, {attributes}> (x, w, b, z)", feeds)
    assert session.explain(feeds).dispatches == 1


def test_convolutions_with_channels_last():
    feeds = IMAGES | {"x": randoms(2, 5, 6, 4)}
    window = "group=2, strides=[2, 1], kernel_shape=[3, 2]"
    plain = f"""first = Transpose <perm=[0, 3, 1, 2]> (x) c = Conv <{window}> (first, w, b)
        y = Transpose <perm=[0, 2, 3, 1]> (c) z = Tanh(y)"""
    nodes = f"""last = Transpose <perm=[0, 2, 3, 1]> (w)
        y = com.microsoft.NhwcConv <{window}> (x, last, b)
        z = com.microsoft.NhwcFusedConv <{window}, activation="Tanh"> (x, w, b)"""
    check_as(nodes, feeds, plain, outputs="y z")


@pytest.mark.parametrize(
    "activation",
    [
        '"LeakyRelu", activation_alpha=0.2',
        '"Selu", activation_alpha=1.5, activation_gamma=0.7',
        *(
            pytest.param(text, marks=pytest.mark.slow)
            for text in (
                '"Elu", activation_alpha=0.5',
                '"HardSigmoid", activation_alpha=0.1, activation_beta=0.3',
                '"ThresholdedRelu", activation_alpha=0.5',
                *(f'"{name}"' for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
            )
        ),
    ],
)
def test_fused_gemm(activation):
    feeds = {"a": randoms(3, 5), "b": randoms(4, 5), "c": randoms(4)}
    attributes = f"transB=1, alpha=0.5, beta=2.0, activation={activation}"
    check(f"y = com.microsoft.FusedGemm <{attributes}> (a, b, c)", feeds)


def test_an_unknown_activation_is_refused_at_load():
    with pytest.raises(NotImplementedError, match="the activation 'Cos'"):
        session_of('y = com.microsoft.FusedConv <activation="Cos"> (x, w)', IMAGES)


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        ("FusedMatMul <alpha=0.25, transB=1>", (2, 3, 5), (4, 5)),
        ("FusedMatMul <transA=1, transB=1>", (5,), (2, 4, 5)),
        ("FusedMatMul <transBatchA=1, transBatchB=1, transB=1>", (3, 2, 6, 5), (4, 2, 6, 5)),
        ("FusedMatMul <transBatchA=1, transA=1>", (5, 2, 3), (2, 5, 4)),
        ("TransposeMatMul <transA=1>", (5, 3), (5, 4)),
    ],
)
def test_fused_matmul(op, a, b):
    check(f"y = com.microsoft.{op} (a, b)", {"a": randoms(*a), "b": randoms(*b)})


@pytest.mark.parametrize(
    ("node", "plain"),
    [
        ("BiasAdd (x, b, skip)", "t = Add(x, b) y = Add(t, skip)"),
        (
            "BiasSplitGelu (x, b)",
            "t = Add(x, b) l, r = Split <axis=2, num_outputs=2> (t) g = Gelu(r) y = Mul(l, g)",
        ),
        ("GemmFastGelu (x, w, b)", "t = MatMul(x, w) y = com.microsoft.FastGelu(t, b)"),
    ],
)
def test_a_bias_with_what_follows_it(node, plain):
    feeds = {"x": randoms(2, 3, 6), "w": randoms(6, 6), "b": randoms(6), "skip": -randoms(2, 3, 6)}
    check_as(f"y = com.microsoft.{node}", feeds, plain)


@pytest.mark.parametrize("last", [0, 1])
def test_group_norm_with_a_skip_and_silu(last):
    x, skip, (gamma, beta, bias) = randoms(2, 6, 3, 4), randoms(2, 6), randoms(3, 6)
    summed = np.float64(x) + (skip + bias)[..., None, None]
    groups = summed.reshape(2, 3, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    y = y.reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]
    order = (0, 2, 3, 1) if last else (0, 1, 2, 3)
    feeds = {"x": x.transpose(order), "gamma": gamma, "beta": beta, "skip": skip, "bias": bias}
    shared = f"groups=3, channels_last={last}"
    nodes = f"""z, s = com.microsoft.SkipGroupNorm <{shared}, activation=1> ({", ".join(feeds)})
        y = com.microsoft.GroupNorm <{shared}, activation=0> (s, gamma, beta)"""
    expected = [np.float32(x).transpose(order) for x in (y, y / (1 + np.exp(-y)), summed)]
    assert_agree(session_of(nodes, feeds, outputs="y z s").run(None, feeds), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_max_pool_with_channels_last(dtype):
    window = "kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1"
    x = np.int32(randoms(2, 6, 5, 3) * 40).astype(dtype)
    check(f"y = com.microsoft.NhwcMaxPool <{window}> (x)", {"x": x})
