"""SessionOptions and RunOptions: each is accepted, honoured as by ONNX Runtime, or refused."""

import json
import pickle
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._onnx import edits
from tests.onnx.small_models import assert_agree, floats, make_model, on_cpu, randoms

FEEDS = {"x": randoms(2, 3)}
WEIGHT, OTHER = randoms(3, 400), randoms(400, 3).reshape(3, 400)


def product():
    model = make_model("y = MatMul(x, w)", FEEDS, w=WEIGHT)
    rows, columns = model.graph.input[0].type.tensor_type.shape.dim
    rows.dim_param, columns.denotation = "batch", "DATA_FEATURE"
    return model


def external_product(folder):
    path = folder / "model.onnx"
    onnx.save(product(), path, save_as_external_data=True, location="weights")
    return path


def on_both(source, configure):
    """Returns our session and ONNX Runtime's, each set up by `configure(package, options)`."""
    sessions = []
    for package in (ga.onnx, onnxruntime):
        options = package.SessionOptions()
        # ONNX Runtime does not copy the values in its options, so keep them alive.
        kept = configure(package, options)
        sessions.append(package.InferenceSession(source, options))
        sessions[-1].kept = kept
    return sessions


def session_with(source=None, **options):
    source = source or product().SerializeToString()
    return ga.onnx.InferenceSession(source, ga.onnx.SessionOptions(**options))


@pytest.mark.no_adapter
@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_each_setting_has_onnx_runtimes_default(name):
    ours, theirs = getattr(ga.onnx, name)(), getattr(onnxruntime, name)()
    settings = [x for x in dir(theirs) if x[0] != "_" and not callable(getattr(theirs, x))]
    assert len(settings) >= 5
    for setting in settings:
        expected = getattr(theirs, setting)
        assert getattr(ours, setting) == getattr(expected, "value", expected), setting


@pytest.mark.no_adapter
@pytest.mark.parametrize("name", ["ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel"])
def test_each_enum_has_onnx_runtimes_members(name):
    expected = {key: int(x) for key, x in getattr(onnxruntime, name).__members__.items()}
    assert dict(getattr(ga.onnx, name).__members__) == expected


def test_what_has_no_meaning_here_is_accepted():
    options, run_options = ga.onnx.SessionOptions(), ga.onnx.RunOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 3, False
    options.graph_optimization_level = ga.onnx.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    providers = [("CUDAExecutionProvider", {"device_id": 1}), "CPUExecutionProvider"]
    session = ga.onnx.InferenceSession(product(), options, providers, disabled_optimizers=["Any"])
    session.set_providers(["CPUExecutionProvider"])
    session.disable_fallback()
    assert_agree(session.run({"y": 0}.keys(), FEEDS, run_options), on_cpu(product(), FEEDS))
    assert list(session.get_provider_options()) == session.get_providers()
    kept = session.get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="no configuration entry 'other'"):
        kept.get_session_config_entry("other")


@pytest.mark.no_adapter
def test_native_code_and_adapters_are_refused():
    with pytest.raises(NotImplementedError, match=r"libcustom\.so.*without custom operators"):
        ga.onnx.SessionOptions().register_custom_ops_library("libcustom.so")
    with pytest.raises(NotImplementedError, match="LoRA"):
        ga.onnx.RunOptions().add_active_adapter(object())


def test_free_dimensions_are_fixed_by_name_and_by_denotation():
    def configure(package, options):
        options.add_free_dimension_override_by_name("batch", 2)
        options.add_free_dimension_override_by_denotation("data_feature", 3)

    ours, theirs = on_both(product().SerializeToString(), configure)
    assert ours.get_inputs()[0].shape == theirs.get_inputs()[0].shape == [2, 3]
    assert_agree(ours.run(None, FEEDS), theirs.run(None, FEEDS))
    with pytest.raises(ValueError, match="Axis 0 is fixed at 2"):
        ours.run(None, {"x": randoms(5, 3)})


def test_an_added_initializer_replaces_the_models_and_survives_pickling():
    def configure(package, options):
        value = package.OrtValue.ortvalue_from_numpy(OTHER)
        options.add_initializer("w", value)
        options.add_initializer("of_another_model", value)
        return value

    ours, theirs = on_both(product().SerializeToString(), configure)
    # The session has read its options, so this comes too late.
    ours.get_session_options().add_initializer("w", ga.tensor(WEIGHT))
    for session in (ours, pickle.loads(pickle.dumps(ours))):
        assert_agree(session.run(None, FEEDS), theirs.run(None, FEEDS))
        assert_agree(session.run(None, FEEDS), [FEEDS["x"] @ OTHER])


@pytest.mark.parametrize("way", ["values", "files"])
def test_external_data_may_come_from_memory(tmp_path, way):
    def configure(package, options):
        value, data = package.OrtValue.ortvalue_from_numpy(OTHER), OTHER.tobytes()
        if way == "values":
            options.add_external_initializers(["w"], [value])
        else:
            options.add_external_initializers_from_files_in_memory(["weights"], [data], [len(data)])
        return value, data

    ours, theirs = on_both(external_product(tmp_path).read_bytes(), configure)
    assert_agree(ours.run(None, FEEDS), theirs.run(None, FEEDS))


@pytest.mark.parametrize(
    ("method", "arguments", "complaint"),
    [
        ("add_initializer", ("w", OTHER[:2]), r"float \(3, 400\), but .* float \(2, 400\)"),
        ("add_initializer", ("w", np.int32(OTHER)), "the options give int32"),
        ("add_initializer", ("w", [1.0]), "must be an OrtValue, not list"),
        ("add_external_initializers", (["v"], [OTHER]), "'v', which is no initializer"),
        ("add_external_initializers", (["w"], []), "equally long, but there are 1 names"),
        ("add_free_dimension_override_by_name", ("batch", -1), "whole number, not -1"),
    ],
)
def test_options_that_do_not_fit_the_model_are_refused(method, arguments, complaint):
    options = ga.onnx.SessionOptions()
    with pytest.raises(ga.GpuactError, match=complaint):
        getattr(options, method)(*arguments)
        ga.onnx.InferenceSession(product(), options)


def test_the_optimised_file_is_a_model_that_onnx_runtime_runs(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    target = tmp_path / "elsewhere" / "optimised.onnx"
    for source in (product().SerializeToString(), external_product(tmp_path)):
        session_with(source, optimized_model_filepath=str(target))
        assert_agree(on_cpu(str(target), FEEDS), [FEEDS["x"] @ WEIGHT])
    for name, complaint in [("model.ort", "ORT format"), ("absent/model.onnx", "cannot save")]:
        with pytest.raises(ga.GpuactError, match=complaint):
            session_with(optimized_model_filepath=str(tmp_path / name))


def test_a_save_that_fails_leaves_the_old_model_whole(tmp_path, monkeypatch):
    def fill_the_disk(model, path, *args, **kwargs):
        Path(path).write_bytes(b"half")
        raise OSError("No space left on device")

    (tmp_path / "saved.onnx").write_bytes(b"old")
    monkeypatch.setattr(onnx, "save", fill_the_disk)
    with pytest.raises(ga.GpuactError, match="No space left"):
        session_with(optimized_model_filepath=str(tmp_path / "saved.onnx"))
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


def test_profiling_writes_an_event_for_each_run(tmp_path):
    assert session_with().end_profiling() == ""
    session = session_with(enable_profiling=True, profile_file_prefix=str(tmp_path / "runs"))
    session.run(None, FEEDS)
    session.run_with_ort_values(None, FEEDS)
    path = Path(session.end_profiling())
    first, second = json.loads(path.read_text())
    assert path.parent == tmp_path and first["name"] == "model_run"
    assert first["ts"] + first["dur"] <= second["ts"]


def test_set_seed_makes_later_sessions_repeat_their_draws(monkeypatch):
    monkeypatch.setattr(edits, "_default_seed", None)
    nodes = "y = RandomNormalLike(x) z = RandomNormalLike(x)"

    def session(seed=None):
        if seed is not None:
            ga.onnx.set_seed(seed)
        return ga.onnx.InferenceSession(make_model(nodes, FEEDS, outputs="y z"))

    sessions = [session(), session(), session(0), session(0), session(1)]
    free, also_free, first, again, other = (np.stack(x.run(None, FEEDS)) for x in sessions)
    assert_array_equal(first, again)
    assert (free != also_free).all() and (first != other).all() and (first[0] != first[1]).all()


def test_terminate_stops_a_loop_from_another_thread_and_the_session_still_works():
    nodes = """y = Loop(count, "", x) <body = step (int64 i, bool go, float[1] v)
        => (bool on, float[1] w) { on = Identity(go) w = Add(v, one) }>"""
    feeds = {"count": np.array(3), "x": floats(0)}
    session = ga.onnx.InferenceSession(make_model(nodes, feeds, one=1.0))
    options = ga.onnx.RunOptions()
    session.run(None, feeds, options)
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(ga.GpuactError, match="terminate flag is set"):
        session.run(None, feeds | {"count": np.array(2**62)}, options)
    with pytest.raises(ga.GpuactError, match="did not start"):
        session.run(None, feeds, options)
    options.terminate = False
    assert_array_equal(session.run(None, feeds, options), [[3]])


def test_run_async_hands_its_outputs_or_its_error_to_the_callback():
    session, calls = session_with(), queue.Queue()
    for feeds in (FEEDS, {}):
        session.run_async(["y"], feeds, lambda *arguments: calls.put(arguments), "mine")
    outputs, data, error = calls.get(timeout=60)
    assert_agree(outputs, [FEEDS["x"] @ WEIGHT])
    assert (data, error) == ("mine", "")
    outputs, _, error = calls.get(timeout=60)
    assert not outputs and "no feed for ['x']" in error


class Picklable(ga.onnx.InferenceSession):
    """A subclass like those that libraries write, because ONNX Runtime's sessions do not pickle."""

    def __init__(self, *, path, label):
        super().__init__(path)
        self.label = label

    def __getstate__(self):
        return {"path": self._model_path, "label": self.label}

    def __setstate__(self, state):
        self.__init__(**state)


def test_a_subclass_pickles_in_its_own_way(tmp_path):
    copy = pickle.loads(pickle.dumps(Picklable(path=external_product(tmp_path), label="mine")))
    assert copy.label == "mine"
    assert_agree(copy.run(None, FEEDS), [FEEDS["x"] @ WEIGHT])
