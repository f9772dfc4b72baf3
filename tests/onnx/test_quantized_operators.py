"""MatMulNBits and GatherBlockQuantized, against ONNX Runtime's CPU provider."""

import gc

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import gpuact as ga
from tests.onnx.small_models import assert_agree, check, make_model, on_cpu, randoms, session_of


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def matmul(rows, depth, bits=4, block_size=32, zero_points=None, dtype="float32", name="y"):
    """The text of a node that reads `x`, and its weights."""
    blocks = -(-depth // block_size)
    weights = {
        f"{name}_codes": random_bytes(rows, blocks, block_size * bits // 8),
        f"{name}_scales": randoms(rows * blocks, dtype=dtype) / 2**bits,
    }
    if zero_points == "codes":
        weights[f"{name}_zero"] = random_bytes(rows * -(-blocks * bits // 8))
    elif zero_points:
        weights[f"{name}_zero"] = 8 + randoms(rows, blocks, dtype=dtype)
    sizes = f"K={depth}, N={rows}, bits={bits}, block_size={block_size}"
    return f"{name} = com.microsoft.MatMulNBits <{sizes}> (x, {', '.join(weights)})", weights


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("lead", [(1, 1), (2, 5)])
@pytest.mark.parametrize(
    "form",
    [
        (7, 96),
        (7, 96, 4, 32, "codes"),
        (40, 70, 4, 16, "floats"),
        (33, 200, 8, 64, "codes"),
        (33, 200, 8, 128),
        (9, 160, 4, 32, "codes", "float16"),
    ],
    ids=str,
)
def test_matmul_n_bits(form, lead):
    nodes, weights = matmul(*form)
    feeds = {"x": randoms(*lead, form[1], dtype=weights["y_scales"].dtype)}
    assert "matmul_int" in str(check(nodes, feeds, **weights).explain(feeds))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_weight_that_is_fed(bits):
    nodes, weights = matmul(7, 96, bits, zero_points="codes")
    check(nodes, {"x": randoms(3, 96)} | weights)


def test_a_bias():
    nodes, weights = matmul(7, 64, zero_points="codes")
    nodes = nodes.replace("y_zero", 'y_zero, "", bias')
    check(nodes, {"x": randoms(3, 64)}, bias=randoms(7), **weights)


def test_blocks_that_are_out_of_order():
    """Against float64: given zero points, the CPU provider departs from its own description."""
    nodes, weights = matmul(7, 64, zero_points="codes")
    feeds, groups = {"x": randoms(3, 64)}, np.int32(np.arange(64) % 3 == 0)
    codes, zero_points = (
        np.float64(np.stack([x & 15, x >> 4], -1)).reshape(7, -1)
        for x in (weights["y_codes"], weights["y_zero"])
    )
    weight = (codes - zero_points[:, groups]) * weights["y_scales"].reshape(7, 2)[:, groups]
    session = session_of(nodes.replace("y_zero", "y_zero, groups"), feeds, groups=groups, **weights)
    assert_agree(session.run(None, feeds), [np.float32(feeds["x"] @ weight.T)])


def test_three_products_of_one_input_are_one():
    parts = [matmul(rows, 64, name=name) for name, rows in zip("qkv", (40, 7, 9))]
    weights, feeds = {k: v for _, part in parts for k, v in part.items()}, {"x": randoms(2, 64)}
    session = check(" ".join(text for text, _ in parts), feeds, outputs="q k v", **weights)
    assert session.explain(feeds).wgsl().count("fn words_at") == 1


def test_the_device_holds_little_more_than_the_file_does(counted):
    nodes, weights = matmul(512, 1024)
    feeds = {"x": randoms(1, 1024)}
    gc.collect()
    with counted() as used:
        session = check(nodes, feeds, **weights)
    held = used.bytes_in_use + session.explain(feeds).peak_bytes
    assert 1 <= held / sum(x.nbytes for x in weights.values()) < 1.1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("N=7", "N=8", "quantised weights have shape"),
        ("bits=4", "bits=3", "bits"),
        ("e=32", "e=24", "power"),
    ],
)
def test_a_node_that_does_not_fit_its_weights_is_named(old, new, message):
    (nodes, weights), feeds = matmul(7, 96), {"x": randoms(1, 96)}
    with pytest.raises(ga.GpuactError, match=f"MatMulNBits.*{message}"):
        session_of(nodes.replace(old, new), feeds, **weights).run(None, feeds)


def gather_model(kind, shape, bits, has_zero_points, ids, axes=(0, 1), dtype="float32"):
    """`shape` counts codes, not bytes. `axes` are the gather axis and the quantisation axis."""
    blocks = [-(-size // 16) if axis == axes[1] else size for axis, size in enumerate(shape)]
    inputs = "table, ids, scales" + ", zero" * has_zero_points
    attributes = f"bits={bits}, block_size=16, gather_axis={axes[0]}, quantize_axis={axes[1]}"
    nodes = f"y = com.microsoft.GatherBlockQuantized <{attributes}> ({inputs})"
    model = make_model(nodes, {"ids": ids}, scales=randoms(*blocks, dtype=dtype))
    for name, (*lead, last) in {"table": shape, "zero": blocks}.items():
        last = -(-last * bits // 8) if kind == TensorProto.UINT8 else last
        count = (
            np.prod([*lead, last]) if kind == TensorProto.UINT8 else -(-np.prod([*lead, last]) // 2)
        )
        data = random_bytes(int(count)).tobytes()
        model.graph.initializer.append(helper.make_tensor(name, kind, [*lead, last], data, True))
    return model


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("kind", "shape", "bits", "more"),
    [
        (TensorProto.UINT8, (37, 48), 4, {}),
        (TensorProto.UINT8, (37, 40), 8, {"dtype": "float16"}),
        (TensorProto.UINT4, (37, 48), 4, {}),
        (TensorProto.INT4, (37, 35), 4, {}),
        (TensorProto.INT4, (20, 37, 3), 4, {"axes": (1, 0)}),
    ],
)
def test_gather_block_quantized(kind, shape, bits, more, has_zero_points):
    feeds = {"ids": np.array([[36, 0, 32], [-1, 31, 5]])}
    model = gather_model(kind, shape, bits, has_zero_points, feeds["ids"], **more)
    session = ga.onnx.InferenceSession(model.SerializeToString())
    assert_agree(session.run(None, feeds), on_cpu(model, feeds))
    with pytest.raises(IndexError, match="index 37"):
        session.run(None, {"ids": np.array([[37]])})


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_a_branch_may_gather_from_a_4_bit_table_of_the_graph_around_it(dtype):
    gather = "com.microsoft.GatherBlockQuantized <block_size=32> (table, ids, scales)"
    nodes = f"""y = If(wanted) <then_branch = t () => (float[] a) {{ a = {gather} }},
                                else_branch = e () => (float[] c) {{ b = {gather} c = Neg(b) }}>"""
    table = (np.arange(96).reshape(3, 32) % 7).astype(dtype)
    for wanted in (True, False):
        feeds = {"wanted": np.array(wanted), "ids": np.array([2, 0])}
        check(nodes, feeds, opset=21, table=table, scales=randoms(3, 1))
