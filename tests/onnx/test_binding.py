"""Feeds and outputs that stay on the device: Tensors, OrtValues and bindings."""

import numpy as np
import pytest

import gpuact as ga
from gpuact.onnx import OrtValue
from tests.onnx import tiny_decoders as tiny
from tests.onnx.small_models import assert_agree, randoms, session_of

X = randoms(3, 4)
EXPECTED = [np.maximum(X, 0) + X]


@pytest.fixture
def session():
    return session_of("r = Relu(x)  y = Add(r, x)", {"x": X})


@pytest.mark.parametrize(
    "feed",
    [
        ga.tensor,
        OrtValue.ortvalue_from_numpy,
        lambda x: ga.tensor(x.T).transpose(0, 1),
        lambda x: ga.tensor(np.pad(x, 1))[1:-1, 1:-1],
    ],
)
def test_a_feed_on_the_device_is_read_where_it_is(session, feed, counted):
    x = feed(X)
    with counted() as used:
        found = session.run(None, {"x": x})
    assert_agree(found, EXPECTED)
    assert (used.uploads, used.readbacks) == (0, 1)


def test_a_tensor_may_decide_a_shape():
    session = session_of("y = Reshape(x, shape)", {"x": X, "shape": np.int64([1, 1])})
    for shape in ([2, 6], [12, 1]):
        assert_agree(session.run(None, {"x": X, "shape": ga.tensor(shape)}), [X.reshape(shape)])


def test_an_index_out_of_range_in_a_tensor_is_an_error():
    session = session_of("y = Gather(x, at)", {"x": X, "at": np.int64([1])})
    for run in (session.run, session.run_with_ort_values):
        with pytest.raises(IndexError, match="Gather"):
            run(None, {"x": X, "at": ga.tensor([3])})


def test_outputs_stay_on_the_device_and_feed_the_next_run(session, counted):
    with counted() as used:
        (first,) = session.run_with_ort_values(None, {"x": X})
        (second,) = session.run_with_ort_values(["y"], {"x": first})
    assert used.readbacks == 0
    assert (second.shape(), second.data_type()) == ([3, 4], "tensor(float)")
    assert_agree([first.numpy(), ga.tensor(second).numpy()], [*EXPECTED, np.maximum(3 * X, 0) + X])


def test_an_output_is_never_the_feed_itself():
    x = ga.tensor(X)
    (y,) = session_of("y = Identity(x)", {"x": X}).run_with_ort_values(None, {"x": x})
    x[...] = 0
    assert_agree([y.numpy()], [X])


def test_a_binding_as_onnx_runtimes_documentation_uses_it(session):
    x = OrtValue.ortvalue_from_numpy(np.zeros_like(X), "cuda", 0)
    y = OrtValue.ortvalue_from_shape_and_type([3, 4], np.float32, "cuda", 0)
    binding = session.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", y.device_name(), 0, np.float32, y.shape(), y.data_ptr())
    x.update_inplace(X)
    session.run_with_iobinding(binding)
    assert_agree([y.numpy(), *binding.copy_outputs_to_cpu()], EXPECTED * 2)


def test_an_output_may_go_into_a_view_of_its_own_input(session):
    both, binding = ga.tensor(np.stack([X, -X], 2)), session.io_binding()
    binding.bind_ortvalue_input("x", both[:, :, 0])
    binding.bind_ortvalue_output("y", both[::-1, :, 0])
    session.run_with_iobinding(binding)
    assert_agree([both.numpy()], [np.stack([EXPECTED[0][::-1], -X], 2)])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.bind_cpu_input("z", X), "no input 'z'"),
        (lambda b: b.bind_ortvalue_input("x", X), "ortvalue_from_numpy"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [3, 4], X.ctypes.data), "buffer_ptr"),
        (lambda b: b.bind_ortvalue_output("y", ga.tensor(X.T)), r"bound to .*\(4, 3\)"),
        (lambda b: b.bind_ortvalue_output("y", ga.tensor(X[0]).expand(3, 4)), "broadcast"),
        (lambda b: b.bind_ortvalue_input("x", ga.tensor(X, "float16")), "must be float32"),
        (lambda b: b.clear_binding_inputs(), "no feed for"),
        (lambda b: b.clear_binding_outputs(), "at least one output"),
        (lambda b: b.get_outputs(), "run_with_iobinding first"),
    ],
)
def test_a_mistake_in_a_binding_is_named(session, mistake, message):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    with pytest.raises(ga.GpuactError, match=message):
        mistake(binding)
        session.run_with_iobinding(binding)


TEXT = [5, 17, 80, 3, 44, 9]


@pytest.mark.parametrize("export", [tiny.grouped, tiny.concatenating])
@pytest.mark.parametrize("on_device", [False, True])
def test_a_past_that_grows(export, on_device, tmp_path):
    session, past, rows = ga.onnx.InferenceSession(export(tmp_path) / "model.onnx"), {}, []
    run = session.run_with_ort_values if on_device else session.run
    names = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    for start, end in ((0, 4), (4, 5), (5, 6)):
        logits, *presents = run(None, tiny.feeds_for(session, TEXT[start:end], start) | past)
        past = dict(zip(names, presents, strict=True))
        rows += list(np.asarray(logits)[0])
    assert_agree([np.float64(rows)], [tiny.logits_on_cpu(tmp_path, TEXT)])


def test_a_cache_that_is_bound_on_both_sides_is_updated_in_place(tmp_path, counted):
    session, rows = ga.onnx.InferenceSession(tiny.grouped(tmp_path) / "model.onnx"), []
    binding = session.io_binding()
    binding.bind_output("logits")
    for port in session.get_inputs()[2:]:
        cache = ga.tensor(np.full((1, 2, 4096, tiny.SIZE), np.nan))
        binding.bind_ortvalue_input(port.name, cache)
        binding.bind_ortvalue_output(port.name.replace("past_key_values", "present"), cache)
    for position, token in enumerate(TEXT):
        binding.bind_cpu_input("input_ids", np.int64([[token]]))
        binding.bind_cpu_input("attention_mask", np.int64([np.arange(8) <= position]))
        with counted() as used:
            session.run_with_iobinding(binding)
            rows.append(binding.get_outputs()[0].numpy()[0, 0])
    assert_agree([np.float64(rows)], [tiny.logits_on_cpu(tmp_path, TEXT)])
    assert (used.uploads, used.pipelines_compiled, used.buffers_created) == (2, 0, 0)
    assert len(session._executables._first) == 1
