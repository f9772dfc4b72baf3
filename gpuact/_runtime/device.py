"""Lists the adapters, picks the default, and opens a wgpu device on first use."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import wgpu

from gpuact._core.errors import DeviceError, DTypeError, ParameterError
from gpuact._core.launch import Capabilities, Family
from gpuact._core.limits import OFFSET_ALIGNMENT
from gpuact._core.lock import Lock, NoLock
from gpuact._runtime import native
from gpuact._runtime.half_probe import with_native_halves
from gpuact._runtime.health import Health, refuse_forks
from gpuact._runtime.index_report import IndexReport
from gpuact._runtime.stream import Stream

# The order of adapters by type. Any other type, such as a virtual GPU, ranks 2.
_TYPE_RANK = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
_SOFTWARE_NAMES = ("llvmpipe", "softpipe", "swiftshader", "basic render")
_MAPPABLE = "mappable-primary-buffers"
# Optional features. Each is requested if the adapter has it.
_FEATURES = frozenset({"shader-f16", "subgroup", "timestamp-query"})
_INSTALL_ADVICE = {
    "linux": "Install your GPU's Vulkan driver, or a software one: `apt-get install "
    "mesa-vulkan-drivers libvulkan1` on Debian and Ubuntu, `dnf install mesa-vulkan-drivers` on "
    "Fedora, `pacman -S vulkan-swrast` on Arch.",
    "darwin": "Metal is part of macOS; in a virtual machine, turn on its GPU passthrough.",
    "win32": "Install your GPU's driver, or update Windows, which has a software DX12 adapter.",
}

_lock = Lock()
# All devices of an OpenGL adapter share one context, and wgpu aborts the process if a thread waits
# too long for that context. Threads wait on this lock instead.
_opengl_lock = Lock()
_listed: list[Device] | None = None
_default: Device | None = None
_opened: weakref.WeakSet[Device] = weakref.WeakSet()


class Device:
    """An adapter, which is opened when it is first used. Get one from `gpuact.devices()`."""

    def __init__(self, adapter: Any, opened: Any = None) -> None:
        self._adapter = adapter
        self._wgpu = opened
        # Where kernels report an index that is out of range. The list is empty until a tensor is
        # first used as an index.
        self._index_reports: list[IndexReport] = []
        # The cached result of `_capabilities_for_float16`.
        self._probed: Capabilities | None = None
        # The tuner sets this callback to see every run of a program and its inputs.
        self._watch: Callable[..., None] | None = None

    @classmethod
    def from_wgpu(cls, device: Any) -> Device:
        """Wraps a `wgpu.GPUDevice` that your own code created, so that buffers can be shared."""
        if not native.is_native(device):
            raise DTypeError(
                f"Device.from_wgpu takes a wgpu.GPUDevice, not {type(device).__name__}. "
                "Get one from adapter.request_device_sync()."
            )
        refuse_forks()
        return _lock.hold(cls._sharing, device)

    @classmethod
    def _sharing(cls, device: Any) -> Device:
        """Return the one `Device` that wraps this wgpu device, creating it if needed."""
        known = next((ours for ours in _opened if ours._wgpu is device), None)
        shared = known or cls(device.adapter, device)
        # Reading `_stream` adds the device to `_opened`, where the next call will find it.
        shared._stream.health.check()
        return shared

    @property
    def name(self) -> str:
        """The adapter's name, as its driver gives it."""
        return str(self._adapter.info["device"])

    @property
    def backend(self) -> str:
        """Vulkan, Metal, D3D12 or OpenGL."""
        return str(self._adapter.info["backend_type"])

    @property
    def is_software(self) -> bool:
        """Whether this is a driver that runs shaders on the CPU."""
        named = any(name in self.name.lower() for name in _SOFTWARE_NAMES)
        return named or self._adapter.info["adapter_type"] == "CPU"

    @property
    def wgpu(self) -> Any:
        """The `wgpu.GPUDevice`."""
        return self._stream.wgpu

    def __repr__(self) -> str:
        return f"<Device {self}>"

    def __str__(self) -> str:
        return f"{self.name} ({self.backend}{', software adapter' if self.is_software else ''})"

    # `_stream` is created on first use. It is not a cached_property, because in Python 3.11 that
    # decorator takes its own lock, which can deadlock with `_lock`.
    if TYPE_CHECKING:
        _stream: Stream
    else:

        def __getattr__(self, name: str) -> Stream:
            if name != "_stream":
                raise AttributeError(f"'Device' object has no attribute {name!r}")
            refuse_forks()
            return _lock.hold(self._start)

    def _start(self) -> Stream:
        if "_stream" not in vars(self):
            family = self._kernel_family()
            exclusive = _opengl_lock if self.backend.startswith("OpenGL") else None
            opened = self._wgpu or (exclusive or NoLock()).hold(self._open)
            native.check_private_names(opened)
            stream = Stream(opened, self._capabilities(opened, family), self.is_software, exclusive)
            if self.backend == "Metal":
                stream.count_passes()
            _opened.add(self)
            self._wgpu, self._stream = opened, stream
        return self._stream

    @property
    def _is_lost(self) -> bool:
        return self._wgpu is not None and self._stream.health.is_lost

    @property
    def _shares_memory(self) -> bool:
        return self.is_software or self._adapter.info["adapter_type"] == "IntegratedGPU"

    def _open(self) -> Any:
        wanted = _FEATURES | {_MAPPABLE} if self._shares_memory else _FEATURES
        features = wanted & set(self._adapter.features)
        try:
            return self._adapter.request_device_sync(
                required_features=sorted(features), required_limits=dict(self._adapter.limits)
            )
        except (RuntimeError, wgpu.GPUError) as error:
            raise DeviceError(
                f"Could not open {self}: {error} Pick another adapter with GPUACT_ADAPTER."
            ) from error

    def _kernel_family(self) -> Family:
        """Which set of kernels to prefer: those designed for a GPU, or for a software adapter."""
        text = os.environ.get("GPUACT_KERNELS", "")
        match text.strip().lower() or ("software" if self.is_software else "gpu"):
            case "gpu":
                return "gpu"
            case "software":
                return "software"
        raise ParameterError(
            f"GPUACT_KERNELS is {text!r}. Set it to 'gpu' or 'software', or unset it to get the "
            "kernels that suit the adapter."
        )

    def _capabilities(self, opened: Any, family: Family) -> Capabilities:
        limits = opened.limits
        # Shaders hold a binding's size in 32 bits, and some drivers treat that size as signed.
        binding = min(limits["max-storage-buffer-binding-size"], 2**31 - 1)
        return Capabilities(
            bindings=limits["max-storage-buffers-per-shader-stage"],
            binding_bytes=binding - binding % OFFSET_ALIGNMENT,
            buffer_bytes=limits["max-buffer-size"] - limits["max-buffer-size"] % OFFSET_ALIGNMENT,
            family=family,
            is_discrete=self._adapter.info["adapter_type"] == "DiscreteGPU",
            # A device given to `from_wgpu` may have this feature enabled on a discrete GPU, where
            # we do not want to use it.
            mappable=self._shares_memory and _MAPPABLE in opened.features,
            subgroups="subgroup" in opened.features,
        )

    def _capabilities_for_float16(self) -> Capabilities:
        """Return the capabilities, including which native float16 conversions are exact.

        The first call runs a probe on the device. This is a separate method so that work without
        float16 never waits for the probe.
        """
        if self._probed is None:
            self._probed = with_native_halves(self._stream)
        return self._probed

    def _rank(self) -> tuple[int, bool]:
        """The sort key of `devices()`. Within each type of adapter, OpenGL comes last."""
        kind = "CPU" if self.is_software else self._adapter.info["adapter_type"]
        return _TYPE_RANK.get(kind, 2), self.backend.startswith("OpenGL")


@contextmanager
def _runtime_directory() -> Iterator[None]:
    """Set XDG_RUNTIME_DIR inside the block, if it is unset.

    Without the variable, Mesa prints a warning to stderr while it looks for a display.
    """
    lacking = sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ
    if lacking:
        os.environ["XDG_RUNTIME_DIR"] = os.environ.get("TMPDIR", "/tmp")
    try:
        yield
    finally:
        if lacking:
            del os.environ["XDG_RUNTIME_DIR"]


def devices() -> list[Device]:
    """Returns a device for each adapter: discrete GPUs first, then integrated, then software."""
    refuse_forks()
    return _lock.hold(_list_devices)


def _list_devices() -> list[Device]:
    global _listed
    if _listed is None:
        with _runtime_directory():
            _listed = sorted(map(Device, _opengl_lock.hold(native.adapters)), key=Device._rank)
    _listed = [Device(device._adapter) if device._is_lost else device for device in _listed]
    return list(_listed)


def default_device() -> Device:
    """Returns the best device, or the one that GPUACT_ADAPTER picks by index, name or backend."""
    global _default
    if _default is None or _default._is_lost:
        _default = pick(devices(), os.environ.get("GPUACT_ADAPTER", ""))
    return _default


def pick(found: list[Device], choice: str) -> Device:
    """Return the first device that matches `choice`, the value of GPUACT_ADAPTER."""
    if not found:
        advice = _INSTALL_ADVICE.get(sys.platform, _INSTALL_ADVICE["linux"])
        raise DeviceError(f"wgpu found no GPU and no software adapter. {advice}")
    wanted = choice.strip().lower().replace("dx12", "d3d12")
    # A short number is an index. A longer one, such as 4090, is part of a name.
    is_index = wanted.isdecimal() and len(wanted) < 3
    for index, device in enumerate(found):
        if int(wanted) == index if is_index else wanted in str(device).lower():
            return device
    listing = "; ".join(f"{index}: {device}" for index, device in enumerate(found))
    raise DeviceError(
        f"GPUACT_ADAPTER={choice!r} matches no adapter. Set it to an index, or to part of a name "
        f"or a backend, from: {listing}."
    )


def open_streams() -> list[Stream]:
    """Return the stream of each device that has been opened and is not lost."""
    if Health.failure:
        raise DeviceError(Health.failure)
    return _lock.hold(lambda: [device._stream for device in _opened if not device._is_lost])
