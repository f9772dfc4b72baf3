"""`replace_onnxruntime` lasts for the process, so each test has a process of its own."""

import subprocess
import sys
import textwrap

import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

from gpuact._onnx.replacement.modules import modules
from tests.onnx.small_models import make_model, randoms

# Both the import system and importlib.metadata find installed packages through PathFinder.
AS_IF_NOT_INSTALLED = """
from importlib.machinery import PathFinder
find_spec, find_distributions = PathFinder.find_spec, PathFinder.find_distributions
PathFinder.find_spec = lambda name, *rest: None if name == "onnxruntime" else find_spec(name, *rest)
PathFinder.find_distributions = lambda *context: (
    x for x in find_distributions(*context) if x.name != "onnxruntime"
)
"""
REPLACE = "import gpuact as ga; ga.onnx.replace_onnxruntime()"


def run(*parts, folder=None):
    script = "\n".join(map(textwrap.dedent, parts))
    command = [sys.executable, "-W", "error::UserWarning", "-c", script, str(folder)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def folder(tmp_path):
    model = make_model("y = MatMul(x, w)", {"x": randoms(1, 8)}, w=randoms(8, 8))
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "model.onnx")
    return tmp_path


@pytest.mark.no_adapter
@pytest.mark.parametrize("before", ["", AS_IF_NOT_INSTALLED], ids=["installed", "not installed"])
def test_imports_and_probes_find_gpuact(before):
    script = """
    import importlib, importlib.metadata, importlib.util, sys
    assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
    assert importlib.util.find_spec("onnxruntime.capi._pybind_state")
    assert importlib.util.find_spec("onnxruntime.training") is None

    import onnxruntime
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
    assert onnxruntime.InferenceSession is InferenceSession is ga.onnx.InferenceSession
    assert onnxruntime.capi._pybind_state.SessionOptions is ga.onnx.SessionOptions
    assert "CPUExecutionProvider" in onnxruntime.get_available_providers()
    assert not hasattr(onnxruntime, "SparseTensor")

    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    assert [x.name for x in importlib.metadata.distributions()].count("onnxruntime") == 1
    assert not list(importlib.metadata.distributions(name="onnxruntime-gpu"))

    ga.onnx.replace_onnxruntime()
    assert sys.modules["onnxruntime"] is onnxruntime
    assert importlib.reload(onnxruntime).RunOptions is ga.onnx.RunOptions
    """
    run(before, REPLACE, script)


def test_an_except_clause_catches_the_same_faults(folder):
    script = """
    import sys, numpy, onnxruntime, pytest
    from onnxruntime.capi.onnxruntime_pybind11_state import (
        Fail, InvalidArgument, InvalidProtobuf, NoSuchFile
    )
    session = onnxruntime.InferenceSession(f"{sys.argv[1]}/model.onnx")
    stopped = onnxruntime.RunOptions()
    stopped.terminate = True
    pytest.raises(NoSuchFile, onnxruntime.InferenceSession, f"{sys.argv[1]}/absent.onnx")
    pytest.raises(InvalidProtobuf, onnxruntime.InferenceSession, b"no model")
    pytest.raises(InvalidArgument, session.run, None, {"x": numpy.ones((1, 8), "int32")})
    pytest.raises(InvalidArgument, session.run, ["z"], {"x": numpy.ones((1, 8), "float32")})
    pytest.raises(Fail, session.run, None, {"x": numpy.ones((1, 8), "float32")}, stopped)
    """
    for before in ("", REPLACE):
        run(before, script, folder=folder)


def test_the_installed_quantiser_calibrates_on_gpuact(folder):
    script = """
    import sys, numpy
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        feeds = iter([{"x": numpy.ones((1, 8), "float32")}])
        def get_next(self):
            return next(self.feeds, None)

    quantize_static(f"{sys.argv[1]}/model.onnx", f"{sys.argv[1]}/quantised.onnx", Reader())
    assert ga.stats().readbacks
    """
    run(REPLACE, script, folder=folder)
    nodes = onnx.load(folder / "quantised.onnx").graph.node
    assert "QuantizeLinear" in [node.op_type for node in nodes]


@pytest.mark.no_adapter
def test_replacing_it_after_its_import_warns():
    script = """
    import onnxruntime as real, pytest, gpuact as ga
    with pytest.warns(UserWarning, match="imported already"):
        ga.onnx.replace_onnxruntime()
    import onnxruntime
    assert onnxruntime.InferenceSession is ga.onnx.InferenceSession is not real.InferenceSession
    """
    run(script)


@pytest.mark.no_adapter
def test_the_names_are_onnx_runtimes_and_none_of_its_errors_is_missing():
    ours = modules(onnxruntime.__version__)
    assert set(ours["onnxruntime"]) <= set(dir(onnxruntime))
    theirs = vars(onnxruntime_pybind11_state).items()
    errors = {name for name, x in theirs if isinstance(x, type) and issubclass(x, Exception)}
    assert errors <= set(ours[onnxruntime_pybind11_state.__name__])
