"""All that we need of wgpu-native and that wgpu-py's public API does not give.

wgpu-py waits by handing over to a polling thread. That costs more than a small op does, and hangs
if the device is destroyed meanwhile, so we map and poll in the calling thread.
"""

import errno
import inspect
import time
from collections.abc import Callable, Iterable
from functools import cache
from itertools import starmap
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

import wgpu

from gpuact._core.errors import DeviceError
from gpuact._runtime.type_names import parse_only_what_is_named

T = TypeVar("T")

# wgpu will yet call back into a wait that was interrupted, so the callback must live on.
_abandoned: list[Any] = []
# After a shorter wait we do not ask if the device is lost, as that adds a sixth to a small run.
_LONG_WAIT_SECONDS = 1e-3


# The private names of wgpu-py that this module uses. A new release may change any of them.
_C_FUNCTIONS = """BindGroupLayoutRelease BufferGetMappedRange BufferMapAsync BufferUnmap
    CommandEncoderBeginComputePass CommandEncoderFinish ComputePassEncoderSetBindGroup
    ComputePassEncoderSetPipeline DeviceCreateBindGroupLayout DeviceCreateCommandEncoder DevicePoll
    QueueGetTimestampPeriod QueueOnSubmittedWorkDone QueueSubmitForIndex"""
_MODULE_NAMES = (
    *(f"{library}.wgpu{name}" for name in _C_FUNCTIONS.split() for library in ("lib", "libf")),
    "lib.WGPUCallbackMode_AllowSpontaneous",
    "lib.WGPUMapAsyncStatus_Success",
    "GPUObjectBase._release",
    "GPUAdapter._release",
    "GPUCommandBuffer",
    "GPUCommandEncoder",
    "GPUComputePassEncoder",
)
_DEVICE_NAMES = ("_internal", "_poller", "queue._internal", "queue._device")


def _require(label: str, owner: Any, names: Iterable[str]) -> None:
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise _unsupported(f"{label} has no {name}") from None


def _unsupported(difference: str) -> DeviceError:
    return DeviceError(
        f"gpuact does not work with wgpu {wgpu.__version__}: {difference}. "
        "Install the version that it was tested with: pip install 'wgpu>=0.33,<0.34'"
    )


def check_private_names(device: Any) -> None:
    """So that a new wgpu gives one clear error when a device opens, and not many later."""
    _require("wgpu.backends.wgpu_native._api", _backend(), _MODULE_NAMES)
    _require("GPUDevice", device, _DEVICE_NAMES)
    # Every object's handle and owner are set in one base class, for which the queue stood above.
    # What is left is the way in which `Encoding` wraps a handle.
    api = _backend()
    for wrapper in (api.GPUCommandBuffer, api.GPUCommandEncoder, api.GPUComputePassEncoder):
        if list(inspect.signature(wrapper).parameters) != ["label", "internal", "device"]:
            raise _unsupported(f"{wrapper.__name__} takes other arguments")


@cache
def _backend() -> Any:
    # Loading it takes a while, and settles wgpu-py's choice of backend.
    try:
        from wgpu.backends.wgpu_native import _api
    except ImportError as error:
        raise _unsupported(f"its native backend does not load ({error})") from error

    _require("wgpu.backends.wgpu_native._api", _api, ("ffi", "GPUDevice"))
    parse_only_what_is_named(_api.ffi)
    return _api


def adapters() -> list[Any]:
    # First, so that listing is quick too; but not over a backend that the program has put there.
    if type(wgpu.gpu).__module__.startswith("wgpu."):
        _backend()
    return list(wgpu.gpu.enumerate_adapters_sync())


def is_native(device: Any) -> bool:
    return isinstance(device, _backend().GPUDevice)


def is_destroyed(device: Any) -> bool:
    return device._poller is None


def owner(buffer: Any) -> Any:
    return buffer._device


def seconds_per_tick(device: Any) -> float:
    """WebGPU's timestamps are nanoseconds, but wgpu's are the driver's own ticks."""
    return float(_backend().libf.wgpuQueueGetTimestampPeriod(device.queue._internal)) * 1e-9


class Encoding:
    """wgpu-py's calls on encoders, without their empty descriptors or a check after each.

    Those cost several times what wgpu itself does. Any error comes out at `finish` all the same.
    """

    def __init__(self, device: Any) -> None:
        self._device, self._api = device, _backend()
        self._lib, self._null = self._api.lib, self._api.ffi.NULL

    def start(self) -> Any:
        handle = self._api.libf.wgpuDeviceCreateCommandEncoder(self._device._internal, self._null)
        return self._api.GPUCommandEncoder("", handle, self._device)

    def begin_pass(self, encoder: Any, stamps: Any) -> Any:
        if stamps is not None:
            return encoder.begin_compute_pass(timestamp_writes=stamps)
        handle = self._lib.wgpuCommandEncoderBeginComputePass(encoder._internal, self._null)
        return self._api.GPUComputePassEncoder("", handle, self._device)

    def set_pipeline(self, compute: Any, pipeline: Any) -> None:
        self._lib.wgpuComputePassEncoderSetPipeline(compute._internal, pipeline._internal)

    def set_bind_group(self, compute: Any, group: Any) -> None:
        set_at = self._lib.wgpuComputePassEncoderSetBindGroup
        set_at(compute._internal, 0, group._internal, 0, self._null)

    def finish(self, encoder: Any) -> Any:
        handle = self._api.libf.wgpuCommandEncoderFinish(encoder._internal, self._null)
        return self._api.GPUCommandBuffer("", handle, self._device)

    def submit(self, command_buffer: Any, receipts: list[int]) -> None:
        """Appends to `receipts` if and only if the work was submitted, even if this is interrupted.

        Python raises a KeyboardInterrupt only between two of its own instructions, and here the
        call and the append are one.
        """
        arguments = (self._device.queue._internal, 1, [command_buffer._internal])
        receipts.extend(starmap(self._lib.wgpuQueueSubmitForIndex, [arguments]))


def create_in_host_memory(device: Any, size: int, usage: int, spare: int) -> Any:
    """A software adapter's buffer, or None unless it fits with `spare` bytes left over.

    Mesa 26 reports success though its mmap has failed, and crashes at first use; only errno tells.
    """
    ffi = _backend().ffi
    ffi.errno = 0
    buffer = device.create_buffer(size=size, usage=usage)
    if ffi.errno == errno.ENOMEM:
        return None
    try:
        ffi.new_allocator(should_clear_after_alloc=False)("char[]", spare)
    except MemoryError:
        return None
    return buffer


def disarm_finalizers() -> None:
    """In a forked child, freeing a wgpu object would wait for threads that are not there."""
    backend = _backend()
    backend.GPUObjectBase._release = backend.GPUAdapter._release = lambda _: None


class _Request:
    """What wgpu calls back during a poll. Making one costs as much as using it."""

    def __init__(self, ffi: Any, lib: Any, kind: str) -> None:
        # A callback written in Python would swallow a KeyboardInterrupt. An exception's `__init__`
        # is built in, takes any arguments, and keeps them in `args`.
        self._arguments = BaseException()
        self._callback = ffi.callback(kind, self._arguments.__init__)  # type: ignore[misc]
        self.info = ffi.new(f"{kind}Info *")[0]
        self.info.mode = lib.WGPUCallbackMode_AllowSpontaneous
        self.info.callback = self._callback

    def is_done(self) -> bool:
        return bool(self._arguments.args)

    def take_status(self) -> int:
        """The request can then be used again."""
        status: int = self._arguments.args[0]
        self._arguments.args = ()
        return status


# Polls until the function that it is given returns True.
Wait: TypeAlias = Callable[[Callable[[], bool]], None]


class Mapper:
    def __init__(self, device: Any) -> None:
        backend = _backend()
        self._device = device
        self._ffi, self._lib, self._calls = backend.ffi, backend.lib, backend.libf
        self._idle: list[_Request] = []
        self._no_bindings = self._ffi.new("WGPUBindGroupLayoutDescriptor *")

    def poll(self, wait: bool) -> None:
        """Run the callbacks that are due. Ctrl-C takes effect only once a wait is over.

        wgpu's result is meant to tell whether the device is idle, but is true while it works.
        """
        self._lib.wgpuDevicePoll(self._device._internal, wait, self._ffi.NULL)

    def await_submitted(self, wait: Wait) -> None:
        request = _Request(self._ffi, self._lib, "WGPUQueueWorkDoneCallback")
        try:
            self._calls.wgpuQueueOnSubmittedWorkDone(self._device.queue._internal, request.info)
            wait(request.is_done)
        except BaseException:
            _abandoned.append(request)
            raise

    def use_mapped(
        self,
        buffer: Any,
        mode: int,
        size: int,
        wait: Wait,
        use: Callable[[Any], T],
    ) -> T:
        """Give `use` the buffer's first bytes. If this raises, the buffer must be dropped."""
        ffi, calls, handle = self._ffi, self._calls, buffer._internal
        try:
            request = self._idle.pop()
        except IndexError:
            request = _Request(ffi, self._lib, "WGPUBufferMapCallback")
        started = time.perf_counter()
        try:
            calls.wgpuBufferMapAsync(handle, mode, 0, size, request.info)
            wait(request.is_done)
        except BaseException:
            _abandoned.append(request)
            raise
        status = request.take_status()
        self._idle.append(request)
        if status != self._lib.WGPUMapAsyncStatus_Success or is_destroyed(self._device):
            raise DeviceError("The device failed while we waited for it.")
        if time.perf_counter() - started > _LONG_WAIT_SECONDS:
            # The poll that maps a buffer may also find the device lost, and destroy that buffer.
            # Asking for its bytes would then abort the process, whereas this call raises.
            layout = calls.wgpuDeviceCreateBindGroupLayout(
                self._device._internal, self._no_bindings
            )
            self._lib.wgpuBindGroupLayoutRelease(layout)
        result = use(ffi.buffer(calls.wgpuBufferGetMappedRange(handle, 0, size), size))
        calls.wgpuBufferUnmap(handle)
        return result
