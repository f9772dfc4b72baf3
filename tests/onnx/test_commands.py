"""`gpuact run` and `gpuact explain`."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpuact as ga
from gpuact._onnx.operators import OPERATORS
from tests.cli.conftest import gpuact  # noqa: F401
from tests.onnx.small_models import assert_agree, randoms

A, B = randoms(2, 4), randoms(4)
Y = np.tanh(np.maximum(A - B, 0))
MODEL = """<ir_version: 8, opset_import: ["" : 17]>
    g (float[batch, 4] a, float[4] b) => (float[batch, 4] y) {
        [first] d = Sub(a, b)  [second] r = Relu(d)  [third] y = Tanh(r)
    }"""


@pytest.fixture
def command(gpuact):  # noqa: F811
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    np.save("one.npy", A.astype(np.float64))
    np.save("two.npy", B)
    np.save("b.npy", B)
    np.savez("both.npz", b=B, a=A)
    return lambda line: gpuact(*line.split())


@pytest.mark.parametrize(
    "inputs", ["one.npy two.npy", "b=two.npy a=one.npy", "b.npy one.npy", "both.npz"]
)
def test_run_takes_inputs_by_order_or_by_name(command, inputs):
    done = command(f"run m.onnx {inputs} -o y.npy")
    assert (done.status, done.err) == (0, "")
    assert done.out.startswith("y: float32 (2, 4)")
    assert_agree([np.load("y.npy")], [Y])


def test_run_prints_an_integer_with_all_its_digits(command):
    model = MODEL.replace("float[batch, 4] y", "int64[batch, 4] y").replace("Tanh", "Cast<to=7>")
    onnx.save(onnx.parser.parse_model(model), "m.onnx")
    np.savez("large.npz", a=np.full((1, 4), 2**22, np.float32), b=np.zeros(4, np.float32))
    assert "from 4194304 to 4194304" in command("run m.onnx large.npz").out


def test_an_outputs_name_never_becomes_a_path_in_the_archive(command):
    model = onnx.load("m.onnx")
    model.graph.node.append(onnx.helper.make_node("Neg", ["y"], ["../up"]))
    model.graph.output.add(name="../up")
    onnx.save(model, "m.onnx")
    assert command("run m.onnx both.npz -o y.npy").refused_in_one_line
    assert command("run m.onnx both.npz -o y.npz").status == 0
    with zipfile.ZipFile("y.npz") as archive:
        assert archive.namelist() == ["y.npy", "output 1.npy"]
    with np.load("y.npz") as arrays:
        assert_agree(arrays.values(), [Y, -Y])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run one.npy", "not an ONNX model"),
        ("run m.onnx one.npy", "no feed for ['b']"),
        ("run m.onnx one.npy two.npy two.npy", "more files"),
        ("run m.onnx both.npz b.npy", "twice"),
        ("run m.onnx c=one.npy", "names no input"),
        ("run m.onnx two.npy one.npy -o one.npy", "rank"),
        ("run m.onnx two.npy --profile one.npy", "no .json"),
        ("run m.onnx both.npz --compare --tolerance nan", "finite"),
        ("explain m.onnx --size bach=2", "'batch'"),
        ("explain m.onnx --size batch=-2", "is not like"),
        ("explain m.onnx --size batch=99999999999", "limit"),
    ],
)
def test_a_mistake_is_one_line_and_harms_no_file(command, line, cause):
    before = Path("one.npy").read_bytes()
    done = command(line)
    assert done.refused_in_one_line and cause in done.err
    assert Path("one.npy").read_bytes() == before


@pytest.mark.parametrize("reference", ["ONNX Runtime", "onnx.reference"])
def test_compare_names_the_first_node_that_is_wrong(command, monkeypatch, reference):
    if reference == "onnx.reference":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    done = command("run m.onnx both.npz --compare")
    assert done.status == 0 and f"all 3 nodes agree with {reference}" in done.out
    monkeypatch.setitem(OPERATORS, "Relu", lambda site, x: x)
    done = command("run m.onnx both.npz --compare")
    assert done.status == 1 and "Relu node 'second' is the first" in done.out


def test_profile_times_each_kernel_or_says_that_the_adapter_cannot(command):
    done = command("run m.onnx both.npz --profile trace.json")
    if "timestamp-query" not in ga.default_device().wgpu.features:
        assert done.refused_in_one_line and "timestamp" in done.err
        return
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "tanh" in done.out and any("tanh" in event["name"] for event in events)


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [("", (1, 4)), ("--size batch=8", (8, 4)), ("--size a=5x4", (5, 4)), ("both.npz", (2, 4))],
)
def test_explain_prints_the_plan(command, arguments, shape):
    done = command(f"explain m.onnx {arguments} --wgsl")
    assert done.status == 0
    assert all(text in done.out for text in (f"float32 {shape}", "1 dispatch", "@compute"))


def test_a_sequence_is_a_file_for_each_tensor_in_and_a_member_for_each_out(command):
    model = """<ir_version: 8, opset_import: ["" : 17]>
        g (seq(float[N, 4]) s) => (seq(float[N, 4]) y) {
            all = ConcatFromSequence<axis=0>(s)  y = SequenceInsert(s, all)
        }"""
    onnx.save(onnx.parser.parse_model(model), "m.onnx")
    done = command("run m.onnx s=one.npy s=one.npy -o y.npz --compare")
    assert done.status == 0 and "y.2: float32 (4, 4)" in done.out and "agree" in done.out
    with np.load("y.npz") as arrays:
        assert_agree([arrays[f"y.{n}"] for n in range(3)], [A, A, np.concatenate([A, A])])
    assert "is a sequence" in command("run m.onnx one.npy").err
    assert ".npz" in command("run m.onnx s=one.npy -o y.npy").err and not Path("y.npy").exists()
    assert "'s' [float32 (1, 4)]" in command("explain m.onnx").out
