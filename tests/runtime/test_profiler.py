import time

import numpy as np
import pytest

import gpuact as ga
from gpuact._runtime import native, profiler
from gpuact._runtime.profiler import profiling
from tests.conftest import open_device
from tests.onnx.small_models import randoms, session_of


@pytest.fixture(scope="module")
def device():
    adapter = ga.default_device().wgpu.adapter
    return ga.Device.from_wgpu(adapter.request_device_sync(required_features=["timestamp-query"]))


def test_each_step_is_timed_in_order(device):
    ga.relu(ga.tensor([1.0], device=device))
    started = time.perf_counter()
    with profiling(device) as profile:
        result = ga.relu(ga.tensor(np.full(50_000, -2.0), device=device) * -1).numpy()
    elapsed = time.perf_counter() - started
    assert (result == 2).all()
    written, first, *_, last, read = profile.events
    events = profile.events[1:-1]
    assert (written.label, read.label) == ("upload by the host", "readback by the host")
    assert [event.kind for event in events] == ["transfer", "dispatch", "dispatch", "transfer"]
    assert (first.label, events[2].label, last.label) == ("upload", "relu", "readback")
    assert written.start == 0
    assert [event.start for event in events] == sorted(event.start for event in events)
    assert 0 < events[2].seconds < last.start + last.seconds < elapsed


def test_a_sessions_transfers_are_timed_whoever_makes_them(make_default):
    adapter, feeds = ga.default_device().wgpu.adapter, {"x": randoms(50_000)}
    device = make_default(ga.Device(adapter))
    session = session_of("y = Relu(x)", feeds)
    with profiling(device) as profile:
        session.run(None, feeds)
    is_mapped = "mappable-primary-buffers" in device.wgpu.features
    on_device = ["relu"] if is_mapped else ["upload", "relu", "readback"]
    labels = [event.label for event in profile.events]
    assert labels == ["upload by the host", *on_device, "readback by the host"]
    assert all(event.seconds > 0 for event in profile.events)


def test_ticks_are_scaled_by_the_devices_period(device, monkeypatch):
    assert native.seconds_per_tick(device.wgpu) > 0
    monkeypatch.setattr(native, "seconds_per_tick", lambda _: 1.0)
    with profiling(device) as profile:
        ga.relu(ga.tensor(np.ones(50_000), device=device))
    (seconds,) = (event.seconds for event in profile.events if event.label == "relu")
    assert seconds >= 1 and seconds.is_integer()


def test_a_submit_may_need_several_query_sets(device, monkeypatch):
    monkeypatch.setattr(profiler, "_STEPS_IN_A_SET", 3)
    x = ga.tensor([1.0], device=device)
    with profiling(device) as profile, ga.batch():
        for _ in range(8):
            ga.relu(x)
    assert [event.label for event in profile.events] == ["relu"] * 8


def test_profiling_stops_at_an_exception_and_does_not_nest(device, counted):
    with pytest.raises(ga.GpuactError, match="already"), profiling(device), profiling(device):
        pass
    x = ga.tensor([1.0], device=device)
    ga.relu(x).numpy()
    with counted() as used:
        ga.relu(x).numpy()
    assert used.buffers_created == 0


def test_a_device_without_timestamps_says_so():
    with pytest.raises(ga.GpuactError, match="no timestamp queries"), profiling(open_device()):
        pass
