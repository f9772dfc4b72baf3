"""Whatever goes wrong, a command speaks of its own flags and files, and never of Python."""

import re

import numpy as np
import onnx.parser
import pytest
from PIL import Image

import gpuact as ga
from gpuact._cli.messages import complain
from gpuact._runtime.health import _LOST

# A module's attribute, a call, a class, a keyword argument, or a prefix that names a function.
PYTHON = re.compile(
    r"\b(ga|gpuact|np|numpy|onnx)\.\w|\.astype|\w\(\)|InferenceSession|LanguageModel"
    r"|\b(max_length|max_new_tokens|top_k|top_p)\b|save_pretrained"
    r"|invalid \w+ value|Traceback|Error\b|\.py\b"
    r"|: (run|tensor|generate|wgsl|matmul|conv2d|reshape|compile|profile|save): "
)
MODELS = {
    "two": "(float[n, 4] a, int32[4] b) => (float[] y) { c = Cast<to=1>(b) y = Add(a, c) }",
    "product": "(float[n, k] a, float[3, 2] b) => (float[] y) { y = MatMul(a, b) }",
    "conv": "(float[1, 3, h, w] x) => (float[] y) { y = MaxPool<kernel_shape=[9, 9]>(x) }",
    "unranked": "(float[] x) => (float[] y) { y = Relu(x) }",
    "bools": "(bool[2] x) => (bool[2] y) { y = Tanh(x) }",
    "huge": """(float[1] x) => (float[] y) <int64[2] s = {40000, 40000}> { y = Expand(x, s) }""",
    "unknown": "(float[2] x) => (float[2] y) { a = my.Foo(x) b = my.Foo(a) y = my.Bar(b) }",
    "unsized": "(float[Q, Q] a, float[Q] b) => (float[] y) { y = Add(a, b) }",
    "double": "(double[2] x) => (double[2] y) { y = Neg(x) }",
}


@pytest.fixture
def command(gpuact):
    def run(line):
        for name, graph in MODELS.items():
            if f"{name}.onnx" in line:
                head = '<ir_version: 9, opset_import: ["": 20, "my": 1]>'
                model = onnx.parser.parse_model(f"{head} g {graph}")
                # Older parsers cannot spell an axis that is named "?", so Q stands for one.
                for port in model.graph.input:
                    for axis in port.type.tensor_type.shape.dim:
                        if axis.dim_param == "Q":
                            axis.dim_param = "?"
                onnx.save(model, f"{name}.onnx")
        return gpuact(*line.split())

    head = '<ir_version: 9, opset_import: ["": 99]>'
    onnx.save(onnx.parser.parse_model(f"{head} g {MODELS['unranked']}"), "future.onnx")
    for name, shape in {"a": (2, 4), "row": 4, "pair": 2, "one": 1, "wide": (2, 5)}.items():
        np.save(name, np.full(shape, 0.5))
    np.savez("named.npz", aa=np.zeros((2, 4)), b=np.zeros(4))
    Image.new("RGB", (4, 4)).save("cat.png")
    return run


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run two.onnx a.npy", "b=FILE"),
        ("run two.onnx a.npy row.npy", "row.npy"),
        ("run two.onnx wide.npy", "wide.npy has shape (2, 5)"),
        ("run two.onnx named.npz", "Did you mean 'a'?"),
        ("run two.onnx a=named.npz", "2 arrays"),
        ("run two.onnx a.npy --tolerance much", "--tolerance"),
        ("run two.onnx a.npy --normalise imagenet", "gpuact run --help"),
        ("run conv.onnx cat.png", "--size x=1,3,4,4"),
        ("run huge.onnx one.npy", "smaller"),
        ("run cat.png conv.onnx", "Put the model before"),
        ("run future.onnx", "opset 99"),
        ("explain bools.onnx", "Tanh"),
        ("explain product.onnx", "--size"),
        ("explain unranked.onnx", "--size x="),
        ("explain two.onnx --size a=4", "--size"),
        ("tune unranked.onnx", "--size x="),
        ("tune unsized.onnx", "--size a=N,N"),
        ("tune two.onnx --size 8", "--size batch=8"),
        ("tune two.onnx --max-length long", "--max-length"),
        ("tune .", "model.onnx"),
        ("apply rellu a.npy -o y.npy", "gpuact apply --help"),
        ("apply threshold a.npy -o y.npy", "threshold:threshold=NUMBER:value=NUMBER"),
        ("apply relu cat.png -o y.npy", "not a .npy file"),
        ("apply relu named.npz -o y.npy", "2 arrays"),
        ("apply softmax a.npy --axis last -o y.npy", "--axis"),
        ("wgsl softmax", "gpuact apply"),
        ("wgsl relu --name 1st", "--name"),
        ("wgsl mish --name select", "--name"),
        ("bench glu", "gpuact apply"),
        ("bench nothing", "--help"),
        ("bench --size big", "--size"),
        ("check nothing", "nothing"),
        ("report", "--output"),
        ("chat two.onnx --top-k 0", "--top-k"),
    ],
)
def test_an_error_names_no_python(command, line, advice):
    done = command(line)
    assert done.status != 0 and done.err.startswith("gpuact: ") and advice in done.err
    assert not PYTHON.search(done.err), done.err


@pytest.mark.no_adapter
def test_a_lost_device_names_no_python(capsys):
    complain(ga.GpuactError(_LOST))
    assert PYTHON.search(_LOST) and not PYTHON.search(capsys.readouterr().err)


@pytest.mark.no_adapter
def test_a_refusal_keeps_a_line_for_each_operator(command):
    lines = command("run unknown.onnx").err.splitlines()
    assert [("Foo" in line, "Bar" in line) for line in lines[1:3]] == [(True, False), (False, True)]


def test_a_warning_is_one_plain_line(command):
    done = command("run double.onnx pair.npy --compare")
    (line,) = done.err.splitlines()
    assert done.status == 0 and line.startswith("gpuact: warning: ") and "float64" in line
    assert not PYTHON.search(line)


@pytest.mark.parametrize(("size", "shape"), [("x=2,3", "(2, 3)"), ("x=", "()")])
def test_explain_takes_the_shape_that_it_asked_for(command, size, shape):
    assert f"'x' float32 {shape}" in command(f"explain unranked.onnx --size {size}").out


def test_axes_that_are_all_named_with_a_question_mark_do_not_share_a_size(command):
    assert "'b' float32 (1,)" in command("explain unsized.onnx a=wide.npy").out


@pytest.mark.no_adapter
def test_a_file_named_like_a_function_keeps_its_name(command):
    assert "copy: No such file" in command("apply relu copy -o y.npy").err
