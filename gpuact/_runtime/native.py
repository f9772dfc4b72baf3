"""Calls wgpu-native directly where wgpu-py's public API is missing something or is too slow.

The main case is waiting. wgpu-py hands each wait to a polling thread, which takes longer than a
small op and hangs if the device is destroyed during the wait. We map buffers and poll in the
calling thread instead.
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
from gpuact._runtime.shutdown import call_unless_exiting
from gpuact._runtime.type_names import parse_only_what_is_named

T = TypeVar("T")

# Requests whose wait was interrupted. wgpu will still call their callbacks, so they must stay
# alive.
_abandoned: list[Any] = []
# `Mapper.use_mapped` checks for a lost device only after a wait longer than this. Checking after
# every wait would make a small run a sixth slower.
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
        "Install a wgpu that gpuact was tested with: pip install 'wgpu>=0.33,<0.34'"
    )


def check_private_names(device: Any) -> None:
    """Raise unless the installed wgpu-py has all the private names that this module uses.

    An incompatible release then gives one clear error when a device opens, instead of obscure
    errors later.
    """
    _require("wgpu.backends.wgpu_native._api", _backend(), _MODULE_NAMES)
    _require("GPUDevice", device, _DEVICE_NAMES)
    # All wgpu objects get `_internal` and `_device` from one base class, so checking the queue
    # above covered them all. It remains to check the constructors that `Encoding` calls.
    api = _backend()
    for wrapper in (api.GPUCommandBuffer, api.GPUCommandEncoder, api.GPUComputePassEncoder):
        if list(inspect.signature(wrapper).parameters) != ["label", "internal", "device"]:
            raise _unsupported(f"{wrapper.__name__} takes other arguments")


@cache
def _backend() -> Any:
    # Import on first use, because the import is slow and fixes wgpu-py's choice of backend.
    try:
        from wgpu.backends.wgpu_native import _api
    except ImportError as error:
        raise _unsupported(f"its native backend does not load ({error})") from error

    _require("wgpu.backends.wgpu_native._api", _api, ("ffi", "GPUDevice"))
    parse_only_what_is_named(_api.ffi)
    return _api


def adapters() -> list[Any]:
    # Load the backend first, so that listing benefits from the faster parsing of C types. Skip this
    # if the user's program has installed a backend of its own.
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
    """The unit of the device's timestamps.

    WebGPU specifies nanoseconds, but wgpu returns the driver's raw ticks.
    """
    return float(_backend().libf.wgpuQueueGetTimestampPeriod(device.queue._internal)) * 1e-9


class Encoding:
    """Faster versions of wgpu-py's encoder calls.

    wgpu-py builds an empty descriptor for each call and checks for errors afterwards, which costs
    several times as much as the call itself. We skip both. `finish` still raises any error.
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
        """Submit the command buffer, and append its submission index to `receipts`.

        After a KeyboardInterrupt, `receipts` tells the caller whether the submit happened. Python
        raises an interrupt only between bytecode instructions, and `extend(starmap(...))` does both
        the submit and the append within one instruction.
        """
        arguments = (self._device.queue._internal, 1, [command_buffer._internal])
        call_unless_exiting(
            receipts.extend, starmap(self._lib.wgpuQueueSubmitForIndex, [arguments])
        )


def create_in_host_memory(device: Any, size: int, usage: int, spare: int) -> Any:
    """Create a buffer on a software adapter. Return None unless `spare` bytes remain free after it.

    When its mmap fails, Mesa 26 still reports success, and then crashes on the buffer's first use.
    Only errno reveals the failure.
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
    """Stop wgpu objects from being freed. Call this in a forked child.

    Freeing an object there would wait forever for driver threads that exist only in the parent.
    """
    backend = _backend()
    backend.GPUObjectBase._release = backend.GPUAdapter._release = lambda _: None


class _Request:
    """A C callback for an asynchronous wgpu call, which records the status that it is given.

    wgpu runs the callback during a poll. Creating a request costs as much as using it, so `Mapper`
    reuses them.
    """

    def __init__(self, ffi: Any, lib: Any, kind: str) -> None:
        # A callback written in Python would swallow a KeyboardInterrupt, so we need a built-in
        # function. An exception's `__init__` fits: it accepts any arguments and saves them in
        # `args`.
        self._arguments = BaseException()
        self._callback = ffi.callback(kind, self._arguments.__init__)  # type: ignore[misc]
        self.info = ffi.new(f"{kind}Info *")[0]
        self.info.mode = lib.WGPUCallbackMode_AllowSpontaneous
        self.info.callback = self._callback

    def is_done(self) -> bool:
        return bool(self._arguments.args)

    def take_status(self) -> int:
        """Return the status that the callback received, and reset the request for reuse."""
        status: int = self._arguments.args[0]
        self._arguments.args = ()
        return status


# A function that polls the device until the predicate passed to it returns True.
Wait: TypeAlias = Callable[[Callable[[], bool]], None]


class Mapper:
    """Maps buffers and waits for the device, all in the calling thread."""

    def __init__(self, device: Any) -> None:
        backend = _backend()
        self._device = device
        self._ffi, self._lib, self._calls = backend.ffi, backend.lib, backend.libf
        self._idle: list[_Request] = []
        self._no_bindings = self._ffi.new("WGPUBindGroupLayoutDescriptor *")

    def poll(self, wait: bool) -> None:
        """Run the callbacks that are due. With `wait`, first block until submitted work is done.

        Ctrl-C cannot interrupt the blocking wait. We ignore wgpu's return value: it should mean
        that the device is idle, but it is also true while the device is busy.
        """
        call_unless_exiting(self._lib.wgpuDevicePoll, self._device._internal, wait, self._ffi.NULL)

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
        """Map the first `size` bytes of the buffer, call `use` on them, and unmap.

        If this raises, the buffer may still be mapped, so the caller must not reuse it.
        """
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
            raise DeviceError("The device failed while gpuact was waiting for it.")
        if time.perf_counter() - started > _LONG_WAIT_SECONDS:
            # The poll that mapped the buffer may also have found the device lost and destroyed the
            # buffer. Asking for the mapped range would then abort the process. So first create an
            # empty layout, which raises an ordinary error on a lost device.
            layout = calls.wgpuDeviceCreateBindGroupLayout(
                self._device._internal, self._no_bindings
            )
            self._lib.wgpuBindGroupLayoutRelease(layout)
        result = use(ffi.buffer(calls.wgpuBufferGetMappedRange(handle, 0, size), size))
        calls.wgpuBufferUnmap(handle)
        return result
