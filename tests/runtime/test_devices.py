from types import SimpleNamespace

import pytest
import wgpu

import gpuact as ga
from gpuact._runtime import device as device_module
from tests.runtime.isolation import run_python

ADAPTERS = [
    ("llvmpipe (LLVM 15)", "OpenGL", "Unknown"),
    ("llvmpipe (LLVM 15)", "Vulkan", "CPU"),
    ("Intel UHD 630", "Vulkan", "IntegratedGPU"),
    ("GeForce RTX 4090", "OpenGL", "DiscreteGPU"),
    ("GeForce RTX 4090", "D3D12", "DiscreteGPU"),
]


@pytest.fixture
def machine(monkeypatch):
    """Pretends that wgpu lists these adapters."""

    def install(adapters, choice=""):
        keys = ("device", "backend_type", "adapter_type")
        found = [SimpleNamespace(info=dict(zip(keys, adapter))) for adapter in adapters]
        monkeypatch.setattr(wgpu, "gpu", SimpleNamespace(enumerate_adapters_sync=lambda: found))
        monkeypatch.setattr(device_module, "_listed", None)
        monkeypatch.setattr(device_module, "_default", None)
        monkeypatch.setenv("GPUACT_ADAPTER", choice)

    return install


def test_devices_are_listed_best_first_and_software_is_named(machine):
    machine(ADAPTERS)
    assert [str(device) for device in ga.devices()] == [
        "GeForce RTX 4090 (D3D12)",
        "GeForce RTX 4090 (OpenGL)",
        "Intel UHD 630 (Vulkan)",
        "llvmpipe (LLVM 15) (Vulkan, software adapter)",
        "llvmpipe (LLVM 15) (OpenGL, software adapter)",
    ]


@pytest.mark.parametrize(
    ("choice", "index"),
    [("", 0), ("3", 3), ("4090", 0), (" Intel ", 2), ("OPENGL", 1), ("dx12", 0), ("software", 3)],
)
def test_the_environment_picks_the_adapter(machine, choice, index):
    machine(ADAPTERS, choice)
    assert ga.default_device() is ga.devices()[index]


@pytest.mark.parametrize("choice", ["5", "radeon", "-1"])
def test_a_choice_that_matches_nothing_lists_the_adapters(machine, choice):
    machine(ADAPTERS, choice)
    with pytest.raises(ga.GpuactError, match=r"matches no adapter.*2: Intel UHD 630"):
        ga.default_device()


@pytest.mark.parametrize(
    ("platform", "advice"),
    [("linux", "mesa-vulkan-drivers"), ("darwin", "Metal"), ("win32", "DX12")],
)
def test_with_no_adapter_the_error_says_what_to_install(machine, monkeypatch, platform, advice):
    machine([])
    monkeypatch.setattr(device_module, "sys", SimpleNamespace(platform=platform))
    with pytest.raises(ga.GpuactError, match=advice):
        ga.tensor([1.0])


def test_importing_loads_no_driver_and_listing_opens_no_device():
    done = run_python(
        "import sys, gpuact, wgpu\n"
        "assert 'wgpu.backends.wgpu_native' not in sys.modules\n"
        "print(gpuact.devices(), gpuact.default_device(), gpuact.stats())\n"
        "assert not wgpu.diagnostics.object_counts.tracker.counts.get('GPUDevice')\n"
        "gpuact.tensor(1.0)\n"
        "assert wgpu.diagnostics.object_counts.tracker.counts['GPUDevice'] == 1"
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_device_is_opened_with_the_adapters_own_limits():
    opened = ga.devices()[0].wgpu
    for name in ("max-buffer-size", "max-storage-buffers-per-shader-stage"):
        assert opened.limits[name] == opened.adapter.limits[name]
