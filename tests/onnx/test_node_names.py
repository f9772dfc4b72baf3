"""Plans, profiles and refusals speak of the nodes of the user's model."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import gpuact as ga
from tests.onnx import tiny_decoders
from tests.onnx.small_models import ints, make_model, randoms, session_of

IMAGE = {"x": randoms(1, 4, 8, 8)}
NETWORK = """
[stem] a = Conv <pads=[1, 1, 1, 1]> (x, w)
[norm] b = BatchNormalization(a, gain, gain, gain, variance)
[act] c = Relu(b)
[pool] d = MaxPool <kernel_shape=[2, 2], strides=[2, 2]> (c)
[flat] e = Flatten(d)
[head] y = Gemm(e, head)"""
WEIGHTS = {"w": randoms(4, 4, 3, 3), "gain": randoms(4), "variance": randoms(4) ** 2}
WEIGHTS["head"] = randoms(64, 10)


def nodes_of(text, feeds, **options):
    return session_of(text, feeds, **options).explain(feeds).nodes


@pytest.fixture(scope="module")
def device():
    adapter = ga.default_device().wgpu.adapter
    return ga.Device.from_wgpu(adapter.request_device_sync(required_features=["timestamp-query"]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_each_kernel_names_the_nodes_that_it_computes(dtype):
    feeds = {"x": IMAGE["x"].astype(dtype)}
    weights = {name: x.astype(dtype) for name, x in WEIGHTS.items()}
    plan = session_of(NETWORK, feeds, **weights).explain(feeds)
    assert plan.nodes == [("stem", "norm", "act"), ("pool",), ("head",)]
    assert "nodes  Conv 'stem', BatchNormalization 'norm', Relu 'act'\n" in str(plan)


def test_a_node_with_no_name_goes_by_its_output():
    assert nodes_of("t = Tanh(x) y = Exp(t)", IMAGE) == [("t", "y")]


def test_a_recognised_pattern_names_all_its_nodes_and_none_before_it():
    text = "m = MatMul(x, x) d = Div(m, root) e = Erf(d) p = Add(e, one) h = Mul(m, p) "
    text += "g = Mul(h, half) y = Softmax(g)"
    plan = session_of(text, IMAGE, root=2**0.5, one=1.0, half=0.5).explain(IMAGE)
    assert "gelu" in plan.kernels[0]
    assert plan.nodes == [("m", "d", "e", "p", "h", "g"), ("y",)]


def test_a_node_that_another_absorbs_is_named_with_it():
    text = "t = Tanh(x) p = Pad(t, pads) y = Conv(p, w)"
    found = nodes_of(text, IMAGE, pads=ints(0, 0, 1, 1, 0, 0, 1, 1), w=WEIGHTS["w"])
    assert found == [("t",), ("y", "p")]


def test_equal_nodes_that_run_once_are_both_named():
    text = "a = MatMul(x, x) b = MatMul(x, x) s = Add(a, b) y = MatMul(s, x)"
    assert nodes_of(text, IMAGE) == [("a", "b", "s"), ("y",)]


def test_products_that_are_packed_together_are_all_named():
    node = "{} = com.microsoft.MatMulNBits <K=32, N=32, bits=4, block_size=32> (x, {}, scales)"
    codes = {name: np.full((32, 1, 16), n, np.uint8) for n, name in enumerate("vw")}
    text = f"{node.format('q', 'v')} {node.format('k', 'w')} y = Mul(q, k)"
    found = nodes_of(text, {"x": randoms(3, 32)}, scales=randoms(32), **codes)
    assert found[0][:2] == ("q", "k") and "y" in found[-1]


def test_a_node_in_a_function_is_named_after_its_caller_and_onnxs_own_functions_are_not_opened():
    function = (
        '<domain: "local", opset_import: ["" : 18]> F (a) => (b) { [inner] b = MatMul(a, a) }'
    )
    text = "[first] t = local.F(x) [second] y = local.F(t)"
    assert nodes_of(text, IMAGE, functions=function) == [("first/inner",), ("second/inner",)]
    found = nodes_of("[crop] y = CenterCropPad <axes=[3]> (x, size)", IMAGE, size=ints(10))
    assert set(found) == {("crop",)}


def test_every_kernel_has_a_name_around_a_pause_and_in_the_copy_of_a_view():
    text = "t = Tanh(x) n = NonZero(t) y = Transpose(n)"
    found = nodes_of(text, {"x": randoms(4, 50)})
    assert all(found) and {name for names in found for name in names} == {"t", "n", "y"}
    assert nodes_of("y = Transpose(x)", IMAGE) == [("y",)]


def test_a_name_cannot_break_a_line_or_reach_a_shader():
    model = make_model("y = Relu(x)", IMAGE)
    model.graph.node[0].name = "odd\n\x1b[2J*/"
    plan = ga.onnx.InferenceSession(model).explain(IMAGE)
    assert plan.nodes == [("odd\n\x1b[2J*/",)]
    assert r"'odd\n\x1b[2J*/'" in str(plan) and "odd" not in plan.wgsl()


def test_a_name_that_is_not_utf8_runs_and_is_shown_escaped():
    model = make_model("[cafe] y = Relu(x)", IMAGE).SerializeToString().replace(b"cafe", b"caf\xe9")
    assert "xe9" in str(ga.onnx.InferenceSession(model).explain(IMAGE))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_gathers_table_has_its_true_shape(axis):
    ids, table = np.zeros((2, 7), np.int64), randoms(100, 24)
    session = session_of(f"y = Gather <axis={axis}> (table, ids)", {"ids": ids}, table=table)
    assert "float32 (100, 24), by index" in str(session.explain({"ids": ids}))
    take = ga.compile(lambda table, ids: ga.take(table, ids, axis=axis))
    assert "float32 (100, 24), by index" in str(take.explain(table, ids[0]))


def test_a_profile_names_the_nodes_in_its_table_and_its_trace(device, tmp_path):
    session = ga.onnx.InferenceSession(make_model(NETWORK, IMAGE, **WEIGHTS), device=device)
    session.run(None, IMAGE)
    with ga.profile(device) as profile:
        session.run(None, IMAGE)
        session.run(None, IMAGE)
    expected = [("stem", "norm", "act"), ("pool",), ("head",)]
    kernels = profile.kernels
    assert {x.nodes: x.dispatches for x in kernels} == dict.fromkeys(expected, 2)
    assert [x.seconds for x in kernels] == sorted((x.seconds for x in kernels), reverse=True)
    assert "Conv 'stem', BatchNormalization 'norm', Relu 'act'  [" in str(profile)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [x for x in events if x.get("cat") == "dispatch"]
    assert [tuple(x["args"]["nodes"]) for x in spans] == expected * 2
    assert sum(x["dur"] for x in spans) == pytest.approx(sum(x.seconds for x in kernels) * 1e6)


def test_a_layer_with_several_kernels_is_ranked_by_their_sum(device):
    feeds = {"x": randoms(3, 1, 4)}
    text = "[mix] m = MatMul(x, w) [memory] y = RNN <hidden_size=4> (m, r, r)"
    model = make_model(text, feeds, w=randoms(4, 4), r=randoms(1, 4, 4))
    session = ga.onnx.InferenceSession(model, device=device)
    with ga.profile(device) as profile:
        session.run(None, feeds)
    # Made-up times, in which the product is the slowest kernel but not the slowest layer.
    timings = profile._timings
    timings.events = [
        x._replace(seconds=3 if x.sources[0].name == "mix" else 2)
        for x in timings.events
        if x.sources
    ]
    assert profile.kernels[0].nodes == ("mix",)
    *_, heading, first, second = str(profile).splitlines()
    assert "slowest layers" in heading and first.endswith("RNN 'memory'")
    assert second.split()[0] == "3000.000" and second.endswith("MatMul 'mix'")


@pytest.mark.parametrize("export", [tiny_decoders.grouped, tiny_decoders.concatenating])
def test_a_language_models_profile_names_every_product(export, device, tmp_path):
    export(tmp_path)
    model = ga.onnx.LanguageModel(tmp_path, device=device)
    with ga.profile(device) as profile:
        list(model.generate([1], max_new_tokens=1))
    graph = onnx.load(tmp_path / "model.onnx").graph
    products = {node.output[0] for node in graph.node if node.op_type.startswith("MatMul")}
    assert products and products <= {name for x in profile.kernels for name in x.nodes}


def refusal_of(nodes):
    model = make_model("y = Relu(x)", IMAGE)
    model.graph.node.extend(
        helper.make_node(op, ["x"], [f"out{n}"], name, domain="acme")
        for n, (op, name) in enumerate(nodes)
    )
    with pytest.raises(NotImplementedError) as caught:
        ga.onnx.InferenceSession(model)
    return str(caught.value)


@pytest.mark.no_adapter
def test_a_refusal_has_a_count_and_one_example_for_each_operator():
    message = refusal_of([*(("Spin", f"/layer.{n}/Spin") for n in range(500)), ("Twist", "only")])
    assert len(message) < 600 and "/layer.1/" not in message
    spin, twist = message.splitlines()[1:3]
    assert spin.startswith("  acme.Spin:") and "(500 nodes, such as '/layer.0/Spin')" in spin
    assert twist.startswith("  acme.Twist:") and "(1 node, 'only')" in twist


@pytest.mark.no_adapter
def test_a_refusal_stays_short_whatever_the_names_and_the_number_of_operators():
    assert "(500 nodes" in refusal_of([("Spin", "same")] * 500)
    message = refusal_of([("Spin\x1b" * 5000, "name\n" * 5000)] * 500)
    assert len(message) < 600 and "\x1b" not in message and len(message.splitlines()) == 3
    message = refusal_of([(f"Op{n}", f"node{n}") for n in range(500)])
    assert len(message) < 2000 and "and 480 more" in message


def test_a_change_of_layout_for_a_convolution_does_not_name_it_in_the_kernel_before():
    feeds = {"x": randoms(1, 128, 24, 24)}
    text = "p = MaxPool <kernel_shape=[2, 2], strides=[2, 2]> (x) "
    text += "y = Conv <pads=[1, 1, 1, 1]> (p, w)"
    plan = session_of(text, feeds, w=randoms(128, 128, 3, 3)).explain(feeds)
    assert "relayout" in plan.kernels[0] and plan.nodes == [("p",), ("y",)]
