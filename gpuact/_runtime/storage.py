"""The elements behind a tensor and its views, and their way to and from the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuact._core.dtypes import STORED_AS, DType, stored_bytes
from gpuact._core.errors import DeviceError, LimitError
from gpuact._core.launch import MAX_ELEMENTS, round_up
from gpuact._core.view import View
from gpuact._runtime.pool import Block
from gpuact._runtime.stream import Ticket

if TYPE_CHECKING:
    from gpuact._runtime.device import Device

_NO_WORK = Ticket()


class Storage:
    """`block` is None if there are no elements, and for a value that is only being traced."""

    __slots__ = ("__weakref__", "block", "device", "layout", "ticket", "version")

    def __init__(
        self,
        device: Device,
        dtype: DType,
        size: int,
        block: Block | None,
        ticket: Ticket = _NO_WORK,
    ) -> None:
        self.block = block
        self.device = device
        padded = block is None or block.size % 16 == 0
        # All that a plan depends on: the dtype, the size, and whether the last quad is whole.
        self.layout = (dtype, size, padded)
        self.ticket = ticket
        # Counts writes in place, so that what was computed from this can tell that it is stale.
        self.version = 0

    def __del__(self) -> None:
        # An interrupt in the constructor leaves the slots unset.
        block, device = getattr(self, "block", None), getattr(self, "device", None)
        if block is not None and device is not None:
            device._stream.pool.release(block)

    @property
    def dtype(self) -> DType:
        return self.layout[0]

    def usable_block(self) -> Block:
        if self.ticket.error:
            raise DeviceError(self.ticket.error)
        assert self.block is not None
        return self.block


def upload(array: NDArray[Any], dtype: DType, device: Device) -> Storage:
    """A row-major copy of `array`, converted to `dtype`."""
    if array.size == 0:
        return Storage(device, dtype, 0, None)
    size, largest = stored_bytes(dtype, array.size), device._stream.capabilities.buffer_bytes
    if size > largest or array.size > MAX_ELEMENTS:
        raise LimitError(
            f"tensor: shape {array.shape} of {dtype} takes {size:,} bytes. The device's largest "
            f"buffer is {largest:,} bytes, and 32-bit indexing reaches {MAX_ELEMENTS:,} elements. "
            "Work on it in pieces."
        )
    if array.dtype != STORED_AS[dtype]:
        with np.errstate(over="ignore", invalid="ignore"):
            array = array.astype(dtype, order="C").astype(STORED_AS[dtype], copy=False)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return Storage(device, dtype, array.size, *device._stream.upload(data.data))


def download(tensors: Sequence[tuple[Storage, View]]) -> list[NDArray[Any]]:
    """Contiguous views on one device, in one submit and one wait where one buffer holds them."""
    arrays = [np.empty(view.shape, storage.dtype) for storage, view in tensors]
    filled = [(array, *tensor) for array, tensor in zip(arrays, tensors) if array.size]
    if not filled:
        return arrays
    stream, regions, starts, total = filled[0][1].device._stream, [], [], 0
    for array, storage, view in filled:
        # A copy starts and ends on a word, which a float16 need not.
        first = stored_bytes(storage.dtype, view.offset)
        size = round_up(first % 4 + stored_bytes(storage.dtype, array.size), 4)
        regions.append((storage.usable_block(), first - first % 4, size))
        starts.append(total + first % 4)
        total += size
    if total > stream.capabilities.buffer_bytes:
        return [download([tensor])[0] for tensor in tensors]

    def copy_out(mapped: Any) -> None:
        for (array, storage, _), start in zip(filled, starts):
            stored = np.frombuffer(mapped, STORED_AS[storage.dtype], array.size, start)
            np.copyto(array.reshape(-1), stored, casting="unsafe")

    stream.read(regions, copy_out)
    for _, storage, _ in filled:
        # Another thread's flush may have failed since the first look.
        storage.usable_block()
    return arrays
