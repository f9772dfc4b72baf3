"""All that we need of wgpu-native and that wgpu-py's public API does not give.

wgpu-py waits by handing over to a polling thread. That costs more than a small op does, and hangs
if the device is destroyed meanwhile, so we map and poll in the calling thread.
"""

import ctypes
import errno
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import wgpu

from gpuact._core.errors import DeviceError
from gpuact._runtime.type_names import parse_only_what_is_named

T = TypeVar("T")

# wgpu will yet call back into a wait that was interrupted, so the callback must live on.
_abandoned: list[Any] = []


@cache
def _backend() -> Any:
    # Loading it takes a while, and settles wgpu-py's choice of backend.
    from wgpu.backends.wgpu_native import _api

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


def came_after_the_call(interrupt: BaseException) -> bool:
    """Whether wgpu-native had done its part when this came out of one of wgpu-py's methods."""
    frames = (frame for frame, _ in traceback.walk_tb(interrupt.__traceback__))
    return any(
        "error_type_msg" in frame.f_locals or frame.f_code.co_qualname == "ErrorHandler.release"
        for frame in frames
    )


def disarm_finalizers() -> None:
    """In a forked child, freeing a wgpu object would wait for threads that are not there."""
    backend = _backend()
    backend.GPUObjectBase._release = backend.GPUAdapter._release = lambda _: None
    # Mesa's own exit handlers crash there. Those of C run last first, and after all of Python's.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


class _Request:
    """What wgpu calls back during a poll. Making one costs as much as using it."""

    def __init__(self, ffi: Any, lib: Any, kind: str) -> None:
        self.statuses: list[int] = []
        # A built-in, as a KeyboardInterrupt would be swallowed in a callback written in Python.
        # It takes the first argument, and C lets it ignore the others.
        self._callback = ffi.callback("void(*)(int)", self.statuses.append)
        self.info = ffi.new(f"{kind}Info *")[0]
        self.info.mode = lib.WGPUCallbackMode_AllowSpontaneous
        self.info.callback = ffi.cast(kind, self._callback)


class Mapper:
    """A `wait` polls until the list that it is given is no longer empty."""

    def __init__(self, device: Any) -> None:
        backend = _backend()
        self._device = device
        self._ffi, self._lib, self._calls = backend.ffi, backend.lib, backend.libf
        self._idle: list[_Request] = []

    def poll(self, wait: bool) -> None:
        """Run the callbacks that are due. Ctrl-C takes effect only once a wait is over.

        wgpu's result is meant to tell whether the device is idle, but is true while it works.
        """
        self._lib.wgpuDevicePoll(self._device._internal, wait, self._ffi.NULL)

    def await_submitted(self, wait: Callable[[list[int]], None]) -> None:
        request = _Request(self._ffi, self._lib, "WGPUQueueWorkDoneCallback")
        try:
            self._calls.wgpuQueueOnSubmittedWorkDone(self._device.queue._internal, request.info)
            wait(request.statuses)
        except BaseException:
            _abandoned.append(request)
            raise

    def use_mapped(
        self,
        buffer: Any,
        mode: int,
        size: int,
        wait: Callable[[list[int]], None],
        use: Callable[[Any], T],
    ) -> T:
        """Give `use` the buffer's first bytes. If this raises, the buffer must be dropped."""
        ffi, calls, handle = self._ffi, self._calls, buffer._internal
        try:
            request = self._idle.pop()
        except IndexError:
            request = _Request(ffi, self._lib, "WGPUBufferMapCallback")
        try:
            calls.wgpuBufferMapAsync(handle, mode, 0, size, request.info)
            wait(request.statuses)
        except BaseException:
            _abandoned.append(request)
            raise
        status = request.statuses.pop()
        self._idle.append(request)
        if status != self._lib.WGPUMapAsyncStatus_Success or is_destroyed(self._device):
            raise DeviceError("The device failed while we waited for it.")
        result = use(ffi.buffer(calls.wgpuBufferGetMappedRange(handle, 0, size), size))
        calls.wgpuBufferUnmap(handle)
        return result
