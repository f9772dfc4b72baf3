"""Fixtures for every test. With no adapter the tests fail; they do not skip."""

import dataclasses
import os
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import gpuact as ga
from gpuact._runtime import device as device_module

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

WEBGPU_DEFAULT_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 2**27,
    "max-buffer-size": 2**28,
    "max-uniform-buffer-binding-size": 2**16,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
    "max-compute-workgroups-per-dimension": 65535,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-storage-size": 2**14,
}
# GPUACT_TEST_LIMITS=webgpu runs the whole suite at WebGPU's default limits, not the adapter's.
BASE_LIMITS = WEBGPU_DEFAULT_LIMITS if os.environ.get("GPUACT_TEST_LIMITS") == "webgpu" else {}


def open_device(limits=(), family=None):
    """Opens another device on the adapter under test, with its own caches and buffer pool."""
    adapter = ga.default_device().wgpu.adapter
    # With these features, the `gpu` kernel family runs as it would on an integrated GPU.
    wanted = {"mappable-primary-buffers", "shader-f16", "subgroup"}
    features = wanted & set(ga.default_device().wgpu.features)
    opened = adapter.request_device_sync(
        required_features=sorted(features) if family == "gpu" else [],
        required_limits={**BASE_LIMITS, **dict(limits)},
    )
    with mock.patch.dict(os.environ, {"GPUACT_KERNELS": family} if family else {}):
        return ga.Device.from_wgpu(opened)


shared_device = cache(open_device)


@pytest.fixture(scope="session", autouse=True)
def _cache_of_the_suite(tmp_path_factory):
    """Uses an empty cache, so that the user's tuning cannot change which kernels are tested."""
    with mock.patch.dict(os.environ, GPUACT_CACHE_DIR=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(scope="session", autouse=True)
def _limits_of_the_suite():
    if BASE_LIMITS:
        device_module._default = open_device()


@pytest.fixture
def make_default(monkeypatch):
    def install(device):
        monkeypatch.setattr(device_module, "_default", device)
        return device

    return install


@pytest.fixture
def fresh_device(make_default):
    """Replaces the default device with one that has compiled and allocated nothing."""
    return make_default(open_device())


@pytest.fixture(params=["software", "gpu"])
def both_kernel_families(request, make_default):
    """Runs a test with the kernels for software adapters, and with those for GPUs."""
    native = ga.default_device()
    is_native = native._stream.capabilities.family == request.param
    return make_default(native if is_native else shared_device(family=request.param))


@pytest.fixture
def small_bindings(make_default):
    """Makes the default device bind at most 64 KiB, so that small tensors exceed one binding."""
    # Ask for all the bindings that the adapter has, as one tensor may need more than two here.
    count = "max-storage-buffers-per-shader-stage"
    bindings = (count, ga.default_device().wgpu.adapter.limits[count])
    return make_default(shared_device((("max-storage-buffer-binding-size", 2**16), bindings)))


@pytest.fixture
def counted():
    """`with counted() as used:` gives the growth of each field of `ga.stats()` over the block."""

    @contextmanager
    def count():
        ga.synchronize()
        used, before = SimpleNamespace(), dataclasses.asdict(ga.stats())
        yield used
        submits = ga.stats().submits
        ga.synchronize()
        after = dataclasses.asdict(ga.stats()) | {"submits": submits}
        vars(used).update({name: after[name] - before[name] for name in after})

    return count
