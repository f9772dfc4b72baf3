"""Shares buffers with other wgpu programs.

Each shared buffer has exactly one `Storage`, so that we can tell when two tensors alias.
"""

import weakref
from typing import Any

import wgpu

from gpuact._core.dtypes import DType
from gpuact._core.errors import (
    DeviceMismatchError,
    DTypeError,
    LimitError,
    ParameterError,
    ShapeError,
)
from gpuact._core.launch import round_up
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._core.view import View
from gpuact._runtime import native
from gpuact._runtime.device import Device
from gpuact._runtime.pool import Block
from gpuact._runtime.storage import Storage

_storages: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()


def wrap(buffer: Any, dtype: DType, size: int, device: Device | None) -> Storage:
    """Return a storage for the first `size` elements of the user's `buffer`."""
    if not isinstance(buffer, wgpu.GPUBuffer):
        raise DTypeError(f"from_buffer takes a wgpu.GPUBuffer, not {type(buffer).__name__}.")
    owner = Device.from_wgpu(native.owner(buffer))
    if device not in (None, owner):
        raise DeviceMismatchError(
            f"from_buffer: the buffer belongs to another wgpu device, not {device}. Create it with "
            "device.wgpu.create_buffer, or leave device= out."
        )
    if not buffer.usage & wgpu.BufferUsage.STORAGE:
        raise ParameterError(
            "from_buffer: shaders cannot use this buffer. Add BufferUsage.STORAGE to its usage."
        )
    needed = round_up(size * dtype.itemsize, 4)
    if needed > buffer.size:
        raise ShapeError(
            f"from_buffer: {size:,} elements of {dtype} take {needed:,} bytes (rounded up to a "
            f"multiple of 4), but the buffer has {buffer.size:,}. Use a smaller shape or a larger "
            "buffer."
        )
    if size > MAX_ELEMENTS:
        raise LimitError(
            f"from_buffer: the shape has {size:,} elements, but 32-bit indexing limits a tensor to "
            f"{MAX_ELEMENTS:,}. Use a smaller shape."
        )
    if size == 0:
        return Storage(owner, dtype, 0, None)
    block = Block(buffer, ours=False)

    def register() -> Storage:
        owner._stream.queue.require_intact(block)
        storage = _storages.setdefault(buffer.uid, Storage(owner, dtype, size, block))
        if storage.dtype != dtype:
            raise DTypeError(
                f"from_buffer: a live {storage.dtype} tensor uses this buffer, so it cannot "
                f"also be {dtype}. Delete that tensor first."
            )
        storage.layout = (dtype, max(size, storage.layout[1]), storage.layout[2])
        return storage

    return owner._stream.holding(register)


def hand_out(storage: Storage, view: View) -> Any:
    """Submit all pending work, and return the storage's wgpu buffer for the user's own code.

    The buffer never returns to the pool.
    """
    if storage.block is None or view.size == 0:
        raise ShapeError(f"A tensor of shape {view.shape} has no elements, and so no buffer.")
    if view.offset or not view.is_contiguous:
        raise ShapeError(
            f"This view (strides {view.strides}, offset {view.offset}) has no buffer of its own: "
            "it must start at offset 0 and be in row-major order. "
            "Use t.contiguous().clone().buffer."
        )
    storage.device._stream.share(storage.block)
    _storages[storage.block.buffer.uid] = storage
    return storage.block.buffer
