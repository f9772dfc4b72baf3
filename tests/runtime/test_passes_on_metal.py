"""Tests, on any adapter, the rules for compute passes that Metal needs.

Passes must be short, a submit must have few of them, and gpuact must notice if one did not run.
"""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._runtime import commands, native, profiler, stream
from tests.onnx.small_models import session_of

VALUES = np.arange(-4, 4, dtype=np.float32)


@pytest.fixture
def device(make_default):
    """A device opened by gpuact, so it has timestamps and mapped buffers if the adapter does."""
    return make_default(ga.Device(ga.default_device().wgpu.adapter))


@pytest.fixture
def passes(device, monkeypatch):
    """A list that records the number of passes in each command buffer."""
    api, start, found = native._backend(), native.Encoding.start, []
    end = api.GPUComputePassEncoder.end

    def end_and_count(compute):
        found[-1] += 1
        end(compute)

    monkeypatch.setattr(native.Encoding, "start", lambda self: found.append(0) or start(self))
    monkeypatch.setattr(api.GPUComputePassEncoder, "end", end_and_count)
    return found


@pytest.fixture
def drop_a_pass(device, monkeypatch):
    """Turns on pass counting. Returns a function that empties the next pass, as if killed."""
    device._stream.count_passes()
    kind = native._backend().GPUComputePassEncoder
    end = kind.end

    def drop():
        def end_and_restore(compute):
            patch.undo()
            end(compute)

        patch = pytest.MonkeyPatch()
        patch.setattr(kind, "dispatch_workgroups", lambda *_: None)
        patch.setattr(kind, "end", end_and_restore)

    return drop


def test_metal_turns_the_counter_on(device, monkeypatch):
    assert device._stream._counter is None or device.backend == "Metal"
    monkeypatch.setattr(ga.Device, "backend", "Metal")
    assert ga.Device(device.wgpu.adapter)._stream._counter is not None


def test_a_dropped_pass_is_an_error_for_all_that_may_depend_on_it(drop_a_pass):
    earlier = ga.tensor(VALUES) + 1
    earlier.numpy()
    drop_a_pass()
    lost = earlier + 1
    ga.synchronize()
    derived = lost + 1
    for tensor in (derived, derived, lost):
        with pytest.raises(RuntimeError, match="watchdog") as caught:
            tensor.numpy()
        assert isinstance(caught.value, ga.GpuactError)
    assert_array_equal((earlier + 1).numpy(), VALUES + 2)


def test_a_call_is_right_again_after_its_uniforms_were_dropped_too(drop_a_pass, monkeypatch):
    x, copy = ga.tensor(VALUES), commands.Encoder._copy
    (x * 3.0).numpy()

    def copy_all_but_uniforms(encoder, handle, transfer):
        if transfer is not encoder._fill:
            copy(encoder, handle, transfer)

    drop_a_pass()
    with monkeypatch.context() as patch, pytest.raises(ga.GpuactError, match="watchdog"):
        patch.setattr(commands.Encoder, "_copy", copy_all_but_uniforms)
        (x * 5.0).numpy()
    assert_array_equal((x * 5.0).numpy(), VALUES * 5)


def test_a_session_never_returns_an_earlier_run_s_result(drop_a_pass):
    session = session_of("y = Neg(x)", {"x": VALUES})
    assert_array_equal(session.run(None, {"x": VALUES}), [-VALUES])
    drop_a_pass()
    with pytest.raises(ga.GpuactError, match="watchdog"):
        session.run(None, {"x": VALUES + 1})
    assert_array_equal(session.run(None, {"x": VALUES + 2}), [-VALUES - 2])


def test_the_count_is_right_over_many_passes_and_submits(drop_a_pass, counted):
    with counted() as used:
        with ga.batch():
            results = [ga.relu(VALUES + n) for n in range(30)]
        assert_array_equal(results[-1].numpy(), VALUES + 29)
    assert (used.submits, used.readbacks, used.dispatches) == (2, 1, 30)
    with profiler.profiling(ga.default_device()):
        assert_array_equal(ga.relu(VALUES + 4).numpy(), VALUES + 4)


@pytest.mark.parametrize("through", ["compile", "session"])
def test_a_batch_of_long_work_is_one_command_buffer_of_short_passes(passes, monkeypatch, through):
    for module in (commands, stream):
        monkeypatch.setattr(module, "MAX_SUBMIT_COST", 3 * 64**3)
    x = np.eye(64, dtype=np.float32) * 2
    session = session_of("a = MatMul(x, x) b = MatMul(a, x) y = MatMul(b, x)", {"x": x})
    with ga.batch():
        if through == "compile":
            found = ga.compile(lambda x: x @ x @ x @ x)(x).numpy()
        else:
            (found,) = session.run(None, {"x": x})
    assert_array_equal(found, np.eye(64) * 16)
    assert passes == [3]


def test_uploads_between_dispatches_do_not_fill_an_encoder(passes):
    rows = np.arange(1500 * 4, dtype=np.float32).reshape(1500, 4)
    with ga.batch():
        results = [ga.relu(row) for row in rows]
    assert len(passes) == 2 and max(passes) <= 1000
    assert_array_equal([y.numpy() for y in results[::100]], rows[::100])


@pytest.mark.parametrize("in_a_batch", [False, True])
def test_the_profiler_does_not_fill_an_encoder(device, passes, in_a_batch):
    def many(x):
        for _ in range(1300):
            x = x @ x
        return x

    x, fast = ga.tensor(np.eye(2)), ga.compile(many)
    with profiler.profiling(device) as profile, ga.batch() if in_a_batch else nullcontext():
        results = [fast(x), *(ga.relu(VALUES) for _ in range(400))]
    assert max(passes) <= 1100
    assert sum(event.kind == "dispatch" for event in profile.events) == 1700
    assert_array_equal(results[0].numpy(), np.eye(2))


@pytest.mark.parametrize(
    ("ticks", "untimed"),
    [
        ([0] * 6, 3),
        ([10, 20, 0, 40, 50, 0], 2),
        ([50, 60, 10, 20, 90, 80], 2),
        ([10, 20, 2**60, 2**61, 50, 60], 1),
    ],
)
def test_the_profiler_says_when_timestamps_are_zero_or_run_backwards(
    device, monkeypatch, tmp_path, ticks, untimed
):
    x = ga.tensor(VALUES)
    monkeypatch.setattr(profiler, "_timestamps", lambda *_: ticks)
    with ga.profile(device) as profile:
        ga.abs(ga.tanh(ga.relu(x)))
    events = profile._timings.events
    assert [event.label for event in events] == ["relu", "tanh", "abs"]
    assert sum(event.seconds > 0 for event in events) == 3 - untimed
    assert all(0 <= event.start < 1 and 0 <= event.seconds < 1 for event in events)
    warning = f"{untimed} kernels or transfers count as 0 ms"
    profile.save(tmp_path / "trace.json")
    assert warning in str(profile) and warning in (tmp_path / "trace.json").read_text()
