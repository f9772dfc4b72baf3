"""The session as a stand-in for ONNX Runtime's: shapes, weights, threads, pickling."""

import importlib
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import gpuact as ga
from gpuact._onnx import executable
from gpuact._ops import constant
from tests.onnx.small_models import assert_agree, check, ints, make_model, randoms, session_of

X, W = randoms(3, 16), randoms(16, 8)
LAYER = "t = MatMul(x, w) y = Relu(t)"


def layer(x):
    return [np.maximum(x.astype(np.float64) @ W, 0).astype(np.float32)]


@pytest.fixture
def path(tmp_path):
    onnx.save(make_model(LAYER, {"x": X}, w=W), tmp_path / "layer.onnx")
    return tmp_path / "layer.onnx"


def test_it_describes_a_model_as_onnx_runtime_does():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "com.unused" : 3], producer_name: "someone">
        g (int64[batch, ?, 3] x, float[1] w = {2.0}) => (float[batch, ?, 3] y) {
            f = Cast<to=1>(x)  y = Mul(f, w)
        }""")
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    arguments = (model.SerializeToString(), onnxruntime.SessionOptions(), ["CPUExecutionProvider"])
    sessions = ga.onnx.InferenceSession(*arguments), onnxruntime.InferenceSession(*arguments)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        ours, theirs = ([(x.name, x.type, x.shape) for x in getattr(s, method)()] for s in sessions)
        assert ours == theirs
    assert sessions[0].get_modelmeta().custom_metadata_map == {"labels": "a,b"}
    for feeds in ({"x": [[[1, 2, 3]]]}, {"x": ints(1, 2, 3).reshape(1, 1, 3), "w": randoms(1)}):
        assert_agree(*(session.run(None, feeds) for session in sessions))


def test_outputs_come_in_the_order_asked_for():
    session = session_of("y = Relu(x) z = Neg(x)", {"x": X}, outputs="y z")
    assert_agree(session.run(["z", "y", "z"], {"x": X}), [-X, np.maximum(X, 0), -X])


def test_feeds_may_have_any_strides_or_byte_order_and_stay_unchanged(path):
    session = ga.onnx.InferenceSession(path)
    for x in (np.asfortranarray(X), X[::-1], X.astype(">f4"), np.broadcast_to(X[0], X.shape)):
        before = x.copy()
        assert_agree(session.run(None, {"x": x}), layer(before))
        np.testing.assert_array_equal(x, before)


def test_names_may_hold_any_characters():
    name = 'a/b:0 */ \n{{ 1 }} "é"'
    model = make_model("y = Relu(x)", {"x": X})
    node = model.graph.node[0]
    model.graph.input[0].name = node.input[0] = node.name = name
    session = ga.onnx.InferenceSession(model)
    assert_agree(session.run(None, {name: X}), [np.maximum(X, 0)])
    assert "a/b" not in session.explain({name: X}).wgsl()


def test_nodes_may_be_out_of_order():
    assert_agree(
        session_of("y = Relu(t) t = MatMul(x, w)", {"x": X}, w=W).run(None, {"x": X}), layer(X)
    )


def test_a_warm_run_creates_and_compiles_nothing_and_reads_back_once(counted):
    session = session_of(f"{LAYER} z = Softmax(t)", {"x": X}, outputs="y z", w=W)
    for _ in range(2):
        session.run(None, {"x": X})
    with counted() as used:
        session.run(None, {"x": X})
    assert (used.buffers_created, used.pipelines_compiled) == (0, 0)
    assert (used.uploads, used.submits, used.readbacks) == (1, 1, 1)


def test_plans_for_new_shapes_share_the_weights(path, counted):
    session = ga.onnx.InferenceSession(path)
    session.run(None, {"x": X})
    with counted() as used:
        assert_agree(session.run(None, {"x": X[:2]}), layer(X[:2]))
    assert (used.uploads, used.bytes_in_use) == (1, 0)


def test_shape_arithmetic_costs_no_dispatch():
    nodes = """s = Shape(x) n = Gather(s, zero) h = Mul(n, two) u = Unsqueeze(h, first)
               c = Concat<axis=0>(u, rest) r = Reshape(x, c) y = Relu(r)"""
    numbers = {"zero": np.int64(0), "two": np.int64(2), "first": ints(0), "rest": ints(-1)}
    assert check(nodes, {"x": X}, **numbers).explain({"x": X}).kernels == [("relu",)]


def test_the_value_of_a_feed_that_decides_a_shape_picks_the_plan():
    feeds = {"x": X, "k": ints(6, 4)}
    session = session_of("s = Mul(k, by) y = Reshape(x, s)", feeds, by=ints(1, 2))
    for rows in (6, 2, 6, 24):
        (y,) = session.run(None, {"x": X, "k": ints(rows, 24 // rows)})
        np.testing.assert_array_equal(y, X.reshape(rows, -1))


def test_a_feed_may_decide_a_shape_in_one_branch_only():
    nodes = """y = If(c) <then_branch = a () => (float[] s) { s = Reshape(x, k) },
                          else_branch = b () => (float[] t) { t = Identity(x) }>"""
    session = session_of(nodes, {"x": X, "c": np.array(True), "k": ints(0, 0)})
    for taken, shape in [(False, (4, 12)), (True, (4, 12)), (True, (8, 6)), (False, (8, 6))]:
        (y,) = session.run(None, {"x": X, "c": np.array(taken), "k": ints(*shape)})
        np.testing.assert_array_equal(y, X.reshape(shape) if taken else X)


def test_the_plan_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(executable, "MAX_PLANS", 3)
    session = session_of("y = Relu(x)", {"x": X})
    for rows in range(1, 9):
        session.run(None, {"x": randoms(rows, 4)})
    assert len(session._executables._first) == 3


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
def test_a_weight_arrives_whole_and_takes_no_buffer_but_its_own(fresh_device, counted, dtype):
    feeds = {"x": np.arange(0, 300_001, 1000)}
    weight = np.random.default_rng(0).integers(0, 200, 300_001).astype(dtype)
    session_of("y = Gather(w, x)", feeds, w=weight[:10]).run(None, {"x": feeds["x"] * 0})
    session = session_of("y = Gather(w, x)", feeds, w=weight)
    with counted() as used:
        session.explain(feeds)
    assert used.buffers_created == 1
    assert_agree(session.run(None, {"x": np.arange(300_001)}), [weight])


def test_weights_live_on_the_device_alone(tmp_path, fresh_device, monkeypatch):
    # Keeps the weights on the heap, where tracemalloc sees them.
    monkeypatch.setattr(constant, "LARGE_BYTES", 2**30)
    x, w = randoms(1, 1024), randoms(1024, 1024)
    onnx.save(make_model(LAYER, {"x": x}, w=w), tmp_path / "wide.onnx")
    session_of(LAYER, {"x": x}, w=w[:, :64]).run(None, {"x": x})
    ga.empty_cache()
    tracemalloc.start()
    try:
        session = ga.onnx.InferenceSession(tmp_path / "wide.onnx")
        session.run(None, {"x": x})
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < w.nbytes / 4
    on_device = ga.stats().bytes_in_use + ga.stats().bytes_pooled
    assert on_device <= 1.2 * w.nbytes + session.explain({"x": x}).peak_bytes


def test_threads_share_a_session(path):
    session = ga.onnx.InferenceSession(path)

    def work(number):
        x = randoms(1 + number % 3, 16) + number
        assert_agree(session.run(None, {"x": x}), layer(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(200)))


def test_a_session_pickles_as_its_path_or_its_bytes(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    from_path, from_bytes = map(ga.onnx.InferenceSession, (path.name, path.read_bytes()))
    from_path.run(None, {"x": X})
    monkeypatch.chdir(path.parent.parent)
    assert W.tobytes() not in pickle.dumps(from_path)
    assert_agree(pickle.loads(pickle.dumps(from_path)).run(None, {"x": X}), layer(X))
    path.unlink()
    assert_agree(pickle.loads(pickle.dumps(from_bytes)).run(None, {"x": X}), layer(X))


def test_the_backend_runs_models_and_nodes():
    assert issubclass(ga.onnx.Backend, onnx.backend.base.Backend)
    assert_agree([ga.onnx.Backend.run_model(make_model(LAYER, {"x": X}, w=W), [X])["y"]], layer(X))
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_agree(ga.onnx.Backend.run_node(node, [X, np.float32(0.5)]), [np.minimum(X, 0.5)])


def test_only_the_session_imports_onnx_and_nothing_imports_an_oracle(path):
    script = f"""
import sys, numpy, gpuact as ga
assert "onnx" not in sys.modules
ga.onnx.InferenceSession({str(path)!r}).run(None, dict(x=numpy.ones((3, 16), "float32")))
assert not {{"onnxruntime", "onnx.reference"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.no_adapter
def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name in ("gpuact.onnx", "gpuact._onnx.backend"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(ImportError, match=r"gpuact\[onnx\]") as raised:
        importlib.import_module("gpuact.onnx")
    assert isinstance(raised.value, ga.GpuactError)
