"""The nodes that ONNX Runtime's quantiser makes of an optimised BERT, against its CPU provider."""

import numpy as np
import pytest

import gpuact as ga
from tests.onnx.small_models import check, randoms, session_of
from tests.onnx.test_attention_operators import node_of

pytestmark = pytest.mark.usefixtures("both_kernel_families")


def codes(dtype, *shape):
    # Seven bits, as ONNX Runtime's own products saturate on some processors.
    lowest = -64 if dtype == "int8" else 0
    return np.random.default_rng(shape).integers(lowest, lowest + 128, shape).astype(dtype)


ATTENTION_FORMS = {
    "one scale": ({"w_zero": np.uint8(60), "w": codes("uint8", 8, 24)}, {}, "scale=0.3"),
    "a scale for each column": (
        {"w_scale": np.abs(randoms(24)) / 100, "w_zero": codes("int8", 24) // 16},
        {"mask": np.int32([3, 1])},
        "",
    ),
    "a causal past": (
        {},
        {"past": randoms(2, 2, 2, 2, 4), "mask": np.int32([[1, 1, 1, 1, 1], [1, 0, 1, 1, 1]])},
        "unidirectional=1",
    ),
}


@pytest.mark.parametrize("form", ATTENTION_FORMS)
def test_attention(form):
    weights, feeds, attributes = ATTENTION_FORMS[form]
    weights = {"w": codes("int8", 8, 24), "bias": randoms(24), "w_scale": 0.01} | weights
    feeds = feeds | {"x": codes("uint8", 2, 3, 8), "x_zero": np.array(61, "uint8")}
    feeds |= {"x_scale": np.array(0.02, "float32")}
    formal = "x w bias x_scale w_scale mask x_zero w_zero past"
    outputs = "y present" if "past" in feeds else "y"
    attributes = f"num_heads=2, {attributes}"
    node = node_of("com.microsoft.QAttention", formal, feeds | weights, attributes, outputs)
    check(node, feeds, outputs=outputs, **weights)


def embedding(dtype, has_segments):
    shapes = {"words": (9, 8), "places": (5, 8), "segments": (2, 8), "gamma": (8,), "beta": (8,)}
    feeds = {"ids": np.int32([[8, 0, 3], [1, 1, 7]]), "mask": np.int32([[1, 1, 1], [1, 0, 0]])}
    feeds |= {"segment_ids": np.int32([[0, 0, 1], [1, 0, 1]])} if has_segments else {}
    weights = {}
    for n, (name, shape) in enumerate(shapes.items()):
        if has_segments or name != "segments":
            weights[name] = np.roll(codes(dtype, *shape), n)
            weights |= {f"{name}_scale": 0.01 * (n + 1), f"{name}_zero": np.array(9 * n, dtype)}
    tables, scales, zeros = (" ".join(x + end for x in shapes) for end in ("", "_scale", "_zero"))
    formal = f"ids segment_ids {tables} mask {scales} {zeros}"
    op = "com.microsoft.QEmbedLayerNormalization"
    return node_of(op, formal, feeds | weights, "epsilon=1e-5", "y lengths"), feeds, weights


@pytest.mark.parametrize(("dtype", "has_segments"), [("uint8", True), ("int8", False)])
def test_embedding(dtype, has_segments):
    node, feeds, weights = embedding(dtype, has_segments)
    check(node, feeds, outputs="y lengths", **weights)


def test_an_embedding_refuses_a_word_out_of_range_and_a_table_with_no_scale():
    node, feeds, weights = embedding("uint8", True)
    with pytest.raises(IndexError, match="input_ids: index 9"):
        session_of(node, feeds, **weights).run(None, feeds | {"ids": feeds["ids"] + 1})
    with pytest.raises(ga.GpuactError, match="each table needs a scale"):
        session_of(node.replace("segments_scale", '""'), feeds, **weights).run(None, feeds)
