import gc
import weakref

import numpy as np
import pytest
import wgpu

import gpuact as ga
from gpuact._api import dispatch
from gpuact._runtime import pipelines, queue
from tests.conftest import open_device
from tests.runtime.isolation import isolated


def live(kind):
    return wgpu.diagnostics.object_counts.tracker.counts.get(kind, 0)


def test_evicted_pipelines_and_bind_groups_are_freed(monkeypatch):
    monkeypatch.setattr(pipelines, "MAX_PIPELINES", 2)
    monkeypatch.setattr(dispatch, "MAX_CACHED_CALLS", 2)
    monkeypatch.setattr(queue, "MAX_BIND_GROUPS", 10)
    x = ga.tensor([0.0], device=open_device())
    gc.collect()
    before = {kind: live(kind) for kind in ("GPUComputePipeline", "GPUBindGroup")}
    for function in (ga.relu, ga.relu6, ga.relu1, ga.abs, ga.sign, ga.softsign, ga.hardtanh):
        assert function(x).item() == 0
    kept = [x + 1]
    while len(kept) < 40:
        assert kept[-1].item() == len(kept)
        kept.append(kept[-1] + 1)
    assert live("GPUComputePipeline") - before["GPUComputePipeline"] <= 4
    assert live("GPUBindGroup") - before["GPUBindGroup"] <= 11


def test_no_cache_keeps_a_device_alive():
    device = open_device()
    assert ga.relu(ga.tensor([1.0], device=device)).item() == 1
    opened = weakref.ref(device.wgpu)
    del device
    gc.collect()
    gc.collect()
    assert opened() is None


@pytest.mark.slow
@isolated(timeout=3600)
def test_memory_is_flat_over_100_000_calls_with_changing_shapes_and_parameters():
    from tools.soak import resident_bytes

    random, peaks = np.random.default_rng(0), []
    scaled = ga.compile(lambda x, factor: ga.relu(x) * factor)
    for _ in range(10):
        for step in range(3_400):
            slope, x = random.uniform(0.1, 2), ga.tensor(np.ones(random.integers(1, 200, 2)) * -1)
            y = ga.activation("leaky_relu", negative_slope=slope)(x)
            z = scaled(y, slope) if step % 4 == 0 else y * 0
            if step % 50 == 0:
                assert (y[0, 0].item(), z[0, 0].item()) == (-np.float32(slope), 0)
        peaks.append(resident_bytes())
    assert max(peaks[5:]) < peaks[2] * 1.05, peaks
