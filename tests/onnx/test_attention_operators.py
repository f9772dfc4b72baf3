"""ONNX Runtime's operators for attention, rotary embedding and norms, against its CPU provider."""

import itertools

import numpy as np
import pytest

import gpuact as ga
from tests.onnx.small_models import assert_agree, check, make_model, on_cpu, randoms, session_of

HEADS, SHARED, SIZE = 4, 2, 16
_GQA_INPUTS = "q k v pk pv last total cos sin positions bias sinks k_scale v_scale q_gain k_gain"


def rotary_tables(pairs, dtype="float32"):
    angles = np.outer(np.arange(400), 100.0 ** -(np.arange(pairs) / pairs))
    return {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}


def node_of(op, formal, feeds, attributes="", outputs="y"):
    """The text of a node, with an empty name for each `formal` input that is not fed."""
    inputs = " ".join(name if name in feeds else '""' for name in formal.split())
    while inputs.endswith(' ""'):
        inputs = inputs[:-3]
    listed = f"<{attributes.strip(', ')}>" if attributes else ""
    return f"{', '.join(outputs.split())} = {op} {listed} ({', '.join(inputs.split())})"


def gqa(lengths, count, capacity=None, packed=False, dtype="float32", attributes="", **more):
    """A GroupQueryAttention node and its feeds. `lengths` include the `count` new tokens."""
    items, total = len(lengths), max(lengths)
    past = (items, SHARED, total - count if capacity is None else capacity, SIZE)
    both = randoms(items, count, (HEADS + 2 * SHARED) * SIZE, dtype=dtype)
    parts = np.split(both, [HEADS * SIZE, (HEADS + SHARED) * SIZE], 2)
    feeds = {"q": both} if packed else dict(zip("qkv", map(np.ascontiguousarray, parts)))
    feeds |= dict(zip(("pk", "pv"), randoms(2, *past, dtype=dtype)))
    feeds |= {"last": np.int32(lengths) - 1, "total": np.array(total, np.int32), **more}
    attributes = f"num_heads={HEADS}, kv_num_heads={SHARED}, {attributes}"
    op = "com.microsoft.GroupQueryAttention"
    return node_of(op, _GQA_INPUTS, feeds, attributes, "y keys values"), feeds


def check_gqa(*arguments, **options):
    return check(*gqa(*arguments, **options), outputs="y keys values")


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(
    ("lengths", "count"),
    [([9], 9), ([1], 1), ([300], 1), ([12], 5), ([7, 4], 1)],
    ids=["a past of length 0", "the first token", "decoding", "a later prompt", "a ragged batch"],
)
def test_group_query_attention_with_a_growing_past(lengths, count):
    check_gqa(lengths, count, packed=True, attributes="do_rotary=1", **rotary_tables(8))


GQA_FORMS = {
    "separate keys and values": {},
    "float16": {"dtype": "float16", "attributes": "do_rotary=1", **rotary_tables(8, "float16")},
    "interleaved": {"attributes": "do_rotary=1, rotary_interleaved=1", **rotary_tables(8)},
    "a window": {"attributes": "local_window_size=3"},
    "a cap and a scale": {"attributes": "softcap=1.5, scale=0.9"},
    "a cap and a bias": {"attributes": "softcap=1.5", "bias": (1, HEADS)},
    "one bias for all heads": {"bias": (1, 1)},
    "smooth softmax": {"attributes": "smooth_softmax=1"},
    "sinks": {"sinks": randoms(HEADS)},
    "positions": {"attributes": "do_rotary=1", "positions": (), **rotary_tables(8)},
    "spare room": {"capacity": 12},
}


@pytest.mark.parametrize(("length", "count"), [(6, 6), (9, 1), (9, 3)])
@pytest.mark.parametrize("form", GQA_FORMS)
def test_the_forms_of_group_query_attention(form, length, count):
    options = dict(GQA_FORMS[form])
    if "bias" in options:
        options["bias"] = randoms(*options["bias"], count, length)
    if "positions" in options:
        options["positions"] = np.arange(count)[None] * 3 + 20
    check_gqa([length], count, **options)


@pytest.mark.parametrize(
    ("lengths", "count", "resident"),
    [([3], 3, [3]), ([11], 11, [5]), ([13], 5, [4]), ([7, 12], 1, [4, 6])],
)
def test_a_sliding_cache(lengths, count, resident):
    attributes = "local_window_size=4, sliding_window_cache=1, do_rotary=1"
    nodes, feeds = gqa(lengths, count, capacity=6, attributes=attributes, **rotary_tables(8))
    model = make_model(nodes, feeds, outputs="y keys values")
    found, expected = ga.onnx.InferenceSession(model).run(None, feeds), on_cpu(model, feeds)
    for cache, (item, rows) in itertools.product(expected[1:], enumerate(resident)):
        # The cache's rows past the resident ones are unspecified.
        cache[item, :, rows:] = 0
    assert_agree(found, expected)


def test_rotary_embedding_of_half_of_each_head():
    """Phi models rotate only part of each head."""
    nodes, feeds = gqa([5], 2, packed=True, attributes="do_rotary=1", **rotary_tables(8))
    nodes = nodes.replace("num_heads=4, kv_num_heads=2", "num_heads=2, kv_num_heads=1")
    feeds |= {name: feeds[name].reshape(1, 1, 3, 32) for name in ("pk", "pv")}
    check(nodes, feeds, outputs="y keys values")


def test_a_length_within_the_cache_needs_no_new_plan():
    nodes, feeds = gqa([3], 1, capacity=8)
    model = make_model(nodes, feeds, outputs="y keys values")
    session = ga.onnx.InferenceSession(model.SerializeToString())
    for length in (3, 8, 5, 9, 4):
        feeds |= {"last": np.int32([length - 1]), "total": np.array(length, np.int32)}
        assert_agree(session.run(None, feeds), on_cpu(model, feeds))
    assert len(session._executables._first) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"last": np.int32([8])}, "seqlens_k: index 8"),
        ({"last": np.int32([-2])}, "seqlens_k: index -2"),
        ({"last": np.int32([1, 1])}, "for each item"),
        ({"pk": randoms(1, 3, 8, SIZE)}, "does not fit"),
        ({name: x[:2] for name, x in rotary_tables(8).items()}, "positions"),
    ],
)
def test_group_query_attention_names_what_is_wrong(changes, message):
    nodes, feeds = gqa([3], 1, capacity=8, attributes="do_rotary=1", **rotary_tables(8))
    with pytest.raises(ga.GpuactError, match=message):
        session_of(nodes, feeds).run(None, feeds | changes)


@pytest.mark.no_adapter
@pytest.mark.parametrize("attributes", ['k_quant_type="PER_TENSOR"', "from_the_future=1"])
def test_a_form_that_would_give_another_result_is_refused_at_load(attributes):
    with pytest.raises(NotImplementedError, match=attributes.partition("=")[0]):
        session_of(*gqa([3], 1, attributes=attributes))


_MHA = {"q": randoms(2, 3, 8), "k": randoms(2, 5, 8), "v": randoms(2, 5, 12)}
_SELF = dict(zip("qkv", randoms(3, 2, 3, 8)))
_PAST = dict(zip(("pk", "pv"), randoms(2, 2, 2, 4, 4)))
MHA_FORMS = {
    "cross": (_MHA, ""),
    "float16": ({name: np.float16(x) for name, x in _MHA.items()}, ""),
    "biased": (_MHA | {"bias": randoms(28)}, "scale=0.3"),
    "split keys": (_MHA | dict(zip("kv", randoms(2, 2, 2, 5, 4))), ""),
    "lengths": (_MHA | {"padding": np.int32([5, 2])}, ""),
    "padding": (_MHA | {"padding": np.int32([[1, 0, 1, 1, 0], [0] * 5])}, "mask_filter_value=-9.0"),
    "padding by query": (_MHA | {"padding": np.int32(randoms(2, 3, 5) > -1)}, ""),
    "scores": (_MHA | {"scores": randoms(1, 2, 3, 5)}, ""),
    "causal": (_SELF, "unidirectional=1"),
    "causal with a past": (_SELF | _PAST | {"bias": randoms(24)}, "unidirectional=1"),
}


@pytest.mark.parametrize("form", MHA_FORMS)
def test_multi_head_attention(form):
    feeds, attributes = MHA_FORMS[form]
    formal, outputs = "q k v bias padding scores pk pv", "y keys values" if "pk" in feeds else "y"
    op, attributes = "com.microsoft.MultiHeadAttention", f"num_heads=2, {attributes}"
    check(node_of(op, formal, feeds, attributes, outputs), feeds, outputs=outputs)


def test_multi_head_attention_with_packed_inputs():
    """The CPU provider does not accept packed inputs, so it is given separate ones."""
    op = "com.microsoft.MultiHeadAttention <num_heads=2>"
    expected = on_cpu(make_model(f"y = {op} (q, k, v)", _SELF), _SELF)
    packed = np.stack([x.reshape(2, 3, 2, 4) for x in _SELF.values()], 3)
    for feeds in ({"q": packed}, {"q": _SELF["q"], "k": packed[:, :, :, 1:]}):
        session = session_of(f"y = {op} ({', '.join(feeds)})", feeds)
        assert_agree(session.run(None, feeds), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 32), [[4, 0, 9], [1, 2, 3]], 8, ""),
        ((2, 3, 32), [7], 8, "interleaved=1"),
        ((2, 2, 3, 16), [[4, 0, 9], [1, 2, 3]], 8, ""),
        ((1, 3, 32), [[5, 6, 7]], 2, "num_heads=2, rotary_embedding_dim=4"),
    ],
)
def test_rotary_embedding(shape, positions, pairs, attributes, dtype):
    feeds = {"x": randoms(*shape, dtype=dtype), "at": np.int64(positions)}
    feeds |= rotary_tables(pairs, dtype)
    check(node_of("com.microsoft.RotaryEmbedding", "x at cos sin", feeds, attributes), feeds)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = SimplifiedLayerNormalization <epsilon=0.1> (x, gain)  z = Identity(x)",
        'y, "", "", z = com.microsoft.SkipSimplifiedLayerNormalization (x, skip, gain)',
        'y, "", "", z = com.microsoft.SkipSimplifiedLayerNormalization (x, skip, gain, bias)',
        'y, "", "", z = com.microsoft.SkipLayerNormalization (x, skip, gain, bias, gain)',
        "y = com.microsoft.FastGelu (x, bias)  z = com.microsoft.QuickGelu <alpha=1.1> (x)",
        "y = com.microsoft.BiasGelu (x, bias)  z = com.microsoft.Gelu (x)",
    ],
)
def test_norms_and_activations(nodes, dtype):
    feeds = {"x": randoms(2, 3, 20, dtype=dtype), "skip": randoms(1, 3, 20, dtype=dtype)}
    feeds |= dict(zip(("gain", "bias"), randoms(2, 20, dtype=dtype)))
    check(nodes, feeds, outputs="y z")
