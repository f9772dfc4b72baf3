"""Models written as text, and ONNX Runtime's CPU provider as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import gpuact as ga


def randoms(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(*numbers):
    return np.array(numbers, np.float32)


def make_model(nodes, feeds, opset=18, outputs="y", functions="", **constants):
    """`nodes` is ONNX's text syntax. Inputs have the types and ranks of `feeds`, and free sizes."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} g () => () {{ {nodes} }} {functions}")
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, [None] * x.ndim))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for name, x in constants.items():
        array = np.asarray(x, np.float32 if isinstance(x, float) else None)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def session_of(nodes, feeds, **options):
    return ga.onnx.InferenceSession(make_model(nodes, feeds, **options).SerializeToString())


def cpu_session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def on_cpu(model, feeds):
    return cpu_session(model).run(None, feeds)


def assert_agree(found, expected, tolerance=1e-5):
    """Compares floats within a fraction of the largest finite value, and integers exactly."""
    for ours, theirs in zip(found, expected, strict=True):
        if not isinstance(theirs, np.ndarray):
            # A sequence, or an empty optional.
            assert type(ours) is type(theirs)
            assert_agree(ours or (), theirs or (), tolerance)
            continue
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs)
            continue
        share = 2e-3 if theirs.dtype == np.float16 else tolerance
        largest = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * largest)


def check(nodes, feeds, **options):
    """Checks a model's results against ONNX Runtime, and returns gpuact's session."""
    model = make_model(nodes, feeds, **options)
    session = ga.onnx.InferenceSession(model.SerializeToString())
    assert_agree(session.run(None, feeds), on_cpu(model, feeds))
    return session


def with_feeds_as_constants(model, feeds):
    folded = onnx.ModelProto()
    folded.CopyFrom(model)
    del folded.graph.input[:]
    folded.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in feeds.items())
    return folded
