"""If a release of wgpu changes the private names that gpuact uses, the error is clear."""

import pytest

import gpuact as ga
from gpuact._runtime import native


@pytest.mark.parametrize("name", ["libf.wgpuBufferMapAsync", "GPUCommandBuffer"])
def test_a_missing_name_is_named_when_a_device_opens(monkeypatch, name):
    adapter = ga.default_device().wgpu.adapter
    *path, last = name.split(".")
    monkeypatch.delattr(getattr(native._backend(), *path) if path else native._backend(), last)
    with pytest.raises(ga.GpuactError, match=f"has no {name}.*pip install"):
        ga.tensor([1.0], device=ga.Device(adapter))


def test_a_changed_constructor_is_named_when_a_device_opens(monkeypatch):
    adapter = ga.default_device().wgpu.adapter
    monkeypatch.setattr(
        native._backend(), "GPUComputePassEncoder", type("GPUComputePassEncoder", (), {})
    )
    with pytest.raises(ga.GpuactError, match="GPUComputePassEncoder takes other arguments"):
        ga.tensor([1.0], device=ga.Device(adapter))


def test_the_map_callback_has_wgpu_s_own_type():
    api = native._backend()
    request = native._Request(api.ffi, api.lib, "WGPUBufferMapCallback")
    assert api.ffi.typeof(request._callback) is api.ffi.typeof("WGPUBufferMapCallback")
