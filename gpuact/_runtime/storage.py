"""The device memory behind tensors, and the functions that upload and download it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import wgpu
from numpy.typing import NDArray

from gpuact._core.dtypes import FORMATS, DType, from_stored, shares_bytes, stored_bytes, to_stored
from gpuact._core.errors import LimitError
from gpuact._core.launch import round_up
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._core.view import Shape, View
from gpuact._runtime.pool import STORAGE, Block
from gpuact._runtime.stream import FLUSH_STAGED_BYTES, INLINE_BYTES, Stream

if TYPE_CHECKING:
    from gpuact._runtime.device import Device

# A larger readback is done in parts, so that it needs no staging buffer as large as the tensor.
MAX_READ_BYTES = 64 * 2**20


class Storage:
    """The elements that a tensor and its views share.

    `block` is None if there are no elements, or if the tensor is a placeholder used in tracing.
    """

    __slots__ = ("__weakref__", "block", "device", "layout", "version")

    def __init__(self, device: Device, dtype: DType, size: int, block: Block | None) -> None:
        self.device = device
        self.block = block
        # Everything that compiled kernels assume about this storage: the dtype, the number of
        # elements, and whether the buffer ends on a whole vec4.
        self.layout = (dtype, size, block is None or block.size % 16 == 0)
        # Counts in-place writes, so that a value computed from this storage can tell that it is
        # stale.
        self.version = 0

    def __del__(self) -> None:
        # The attribute is missing if an interrupt stopped the constructor.
        block = getattr(self, "block", None)
        if block is not None:
            # Another finalizer in the same reference cycle may still use this storage. It must not
            # see a block that the pool has since given to another tensor.
            self.block = None
            self.device._stream.pool.release(block)

    @property
    def dtype(self) -> DType:
        return self.layout[0]

    @property
    def is_copyable(self) -> bool:
        """Whether a buffer copy can read this storage.

        False only for a user's buffer without COPY_SRC usage, which only a kernel can read.
        """
        return self.block is None or bool(self.block.usage & wgpu.BufferUsage.COPY_SRC)


def upload(array: NDArray[Any], dtype: DType, device: Device) -> Storage:
    """A row-major copy of `array`, converted to `dtype`."""
    storage = allocate(array.shape, dtype, device)
    fill(storage, array)
    return storage


def fill(storage: Storage, array: NDArray[Any]) -> None:
    """Replaces all of the storage's elements."""
    if storage.block is None:
        return
    stream, dtype = storage.device._stream, storage.dtype
    if stored_bytes(dtype, array.size) > INLINE_BYTES:
        _upload_in_parts(stream, array, dtype, storage.block, 0)
    else:
        stream.write_inline(storage.block, 0, _as_bytes(array, dtype))


def upload_constant(
    parts: Iterable[NDArray[Any]], shape: Shape, dtype: DType, device: Device
) -> Storage:
    """Upload a constant, such as a model's weight, from consecutive flat arrays.

    The data goes in small inline uploads, which reuse the queue's own staging buffers. That is
    slower than `upload`, but outside a batch it leaves no large staging buffers in the pool. Every
    part except the last must be a whole number of 32-bit words.
    """
    storage, offset = allocate(shape, dtype, device), 0
    step = INLINE_BYTES // dtype.itemsize
    for part in parts:
        for first in range(0, part.size, step):
            assert storage.block is not None
            data = _as_bytes(part[first : first + step], dtype)
            device._stream.write_inline(storage.block, offset, data)
            offset += len(data)
    return storage


def allocate(shape: Shape, dtype: DType, device: Device, usage: int = STORAGE) -> Storage:
    """Allocate uninitialised storage for an upload."""
    count, stream = math.prod(shape), device._stream
    if count == 0:
        return Storage(device, dtype, 0, None)
    size, largest = stored_bytes(dtype, count), stream.capabilities.buffer_bytes
    if size > largest or count > MAX_ELEMENTS:
        raise LimitError(
            f"tensor: shape {shape} of {dtype} takes {size:,} bytes. The device's largest "
            f"buffer is {largest:,} bytes, and 32-bit indexing limits a tensor to {MAX_ELEMENTS:,} "
            "elements. Split the data into smaller pieces."
        )
    return Storage(device, dtype, count, stream.allocate(size, usage))


def _upload_in_parts(
    stream: Stream, array: NDArray[Any], dtype: DType, block: Block, offset: int
) -> None:
    """Upload `array` to `block` at byte `offset`, through staging buffers of limited size.

    Each element is converted straight into mapped memory, so the host copies it only once, whatever
    the array's dtype and strides.
    """
    if shares_bytes(dtype):
        array = to_stored(array.astype(dtype, copy=False))
        dtype = array.dtype
    size = stored_bytes(dtype, array.size)
    if size <= FLUSH_STAGED_BYTES:
        stream.write_staged(block, offset, round_up(size, 4), partial(convert_into, array, dtype))
        return
    # Each part is a multiple of four rows. A copy must start on a 4-byte boundary, and one row of
    # an 8-bit or 16-bit type may not end on such a boundary.
    rows = np.squeeze(array)
    if rows.flags.c_contiguous or size // len(rows) * 4 > FLUSH_STAGED_BYTES:
        rows = rows.reshape(-1)
    row_bytes = size // len(rows)
    step = FLUSH_STAGED_BYTES // (4 * row_bytes) * 4
    for first in range(0, len(rows), step):
        _upload_in_parts(stream, rows[first : first + step], dtype, block, first * row_bytes)


def _as_bytes(array: NDArray[Any], dtype: DType) -> bytes:
    if array.dtype == dtype and not shares_bytes(dtype):
        return array.tobytes()
    converted = bytearray(stored_bytes(dtype, array.size))
    convert_into(array, dtype, converted)
    return bytes(converted)


def convert_into(array: NDArray[Any], dtype: DType, target: Any) -> None:
    """Convert `array` to `dtype`, and write it to the bytes of `target` in row-major order."""
    if shares_bytes(dtype):
        array = to_stored(array.astype(dtype, copy=False))
        dtype = array.dtype
    stored = np.frombuffer(target, dtype, array.size).reshape(array.shape)
    if array.dtype == dtype:
        stored[...] = array
        return
    with np.errstate(over="ignore", invalid="ignore"):
        np.copyto(stored, array, casting="unsafe")


def download(tensors: Sequence[tuple[Storage, View]]) -> list[NDArray[Any]]:
    """Copy contiguous views, all on one device, to new NumPy arrays.

    Each MAX_READ_BYTES of data takes one submit and one wait.
    """
    try:
        arrays = [np.empty(view.shape, storage.dtype) for storage, view in tensors]
    except (ValueError, MemoryError) as error:
        raise LimitError(
            f"NumPy cannot hold this tensor: {error}. Read it back in pieces, or with fewer axes."
        ) from error
    regions: list[tuple[Block, int, int]] = []
    # For each region: the slice of the array to fill, the region's byte offset in the staging
    # buffer, and how many leading elements to skip.
    parts: list[tuple[NDArray[Any], int, int]] = []
    total = 0

    def copy_out(mapped: Any) -> None:
        for part, start, skipped in parts:
            part[:] = from_stored(memoryview(mapped)[start:], part.dtype, part.size, skipped)

    for array, (storage, view) in zip(arrays, tensors):
        if array.size == 0:
            continue
        assert storage.block is not None
        stream, flat = storage.device._stream, array.reshape(-1)
        # A copy must start and end on a 4-byte boundary, so for a narrow type it may include a few
        # extra elements at each end.
        room = min(MAX_READ_BYTES, stream.capabilities.buffer_bytes - 4)
        bits = FORMATS[array.dtype].bits
        step = room // 8 * 64 // bits
        for index in range(0, array.size, step):
            part = flat[index : index + step]
            word, skipped_bits = divmod((view.offset + index) * bits, 32)
            size = round_up(skipped_bits + part.size * bits, 32) // 8
            if regions and total + size > room:
                stream.read(regions, copy_out)
                regions, parts, total = [], [], 0
            regions.append((storage.block, 4 * word, size))
            parts.append((part, total, skipped_bits // bits))
            total += size
    if regions:
        stream.read(regions, copy_out)
    return arrays
