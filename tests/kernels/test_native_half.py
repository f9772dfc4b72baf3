"""The driver's float16 conversions are used where they are exact, and only there."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._runtime.pipelines import PipelineCache
from tests.conftest import open_device

HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)
LOAD, STORE = "unpack2x16float(bits).x", "f16(opaque(x, zero))"
# Behaviours that WGSL allows a driver. Each is simulated by replacing some text in the shader.
DRIVERS = {
    "as it is": (LOAD, LOAD),
    "flushes loads": (LOAD, f"select({LOAD}, 0.0, (bits & 0x7c00u) == 0u)"),
    "flushes stores": (STORE, f"select({STORE}, 0h, abs(x) < 0x1p-14f)"),
    "truncates": (STORE, "f16(from_bits(bitcast<u32>(x) & 0xffffe000u))"),
    "saturates": (STORE, "f16(keep_nan(x, clamp(x, -65504.0, 65504.0)))"),
}


@pytest.fixture
def device(make_default):
    return make_default(open_device(family="gpu"))


@pytest.mark.parametrize("driver", DRIVERS)
def test_results_are_numpys_whatever_the_driver_does(driver, device, monkeypatch):
    compile_module = PipelineCache._module
    monkeypatch.setattr(
        PipelineCache,
        "_module",
        lambda cache, source: compile_module(cache, source.replace(*DRIVERS[driver])),
    )
    # The first product must be rounded to float16 before the second, as if it had been stored.
    found = ga.compile(lambda x: x * 1.5 * 0.75)(HALVES).numpy()
    with np.errstate(all="ignore"):
        assert_array_equal(found, HALVES * np.float16(1.5) * np.float16(0.75), strict=True)


def test_a_driver_that_passes_gets_native_conversions(device):
    shader, found = ga.compile(ga.relu).explain(HALVES).wgsl(), device._capabilities_for_float16()
    assert (LOAD in shader, STORE in shader) == (found.native_half_loads, found.native_half_stores)
    if "llvmpipe" in device.name and device.backend == "Vulkan":
        assert found.native_half_loads and found.native_half_stores


def test_a_copy_keeps_the_bits_of_every_nan(device):
    copied = ga.tensor(HALVES.reshape(256, 256)).permute(1, 0).contiguous().numpy()
    assert_array_equal(copied.view(np.uint16), HALVES.view(np.uint16).reshape(256, 256).T)


def test_float32_never_waits_for_the_probe(device, counted):
    with counted() as used:
        ga.relu(ga.tensor([1.0]))
    assert used.pipelines_compiled == 1
