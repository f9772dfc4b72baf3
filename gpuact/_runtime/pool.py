"""Whole buffers, handed out by size class. The stream's lock guards all but `Pool.release`.

No buffer is ever destroyed, only dropped: submitting work that uses a destroyed one aborts the
process, whereas wgpu frees a dropped one when the last work that uses it is done.
"""

import os
from collections import deque
from typing import Any

import wgpu

from gpuact._core.errors import OutOfMemoryError, ParameterError
from gpuact._core.launch import round_up
from gpuact._runtime.stats import Counters

_Usage = wgpu.BufferUsage
# Vertex and uniform use cost nothing, and let another wgpu program draw from a tensor.
STORAGE: int = _Usage.STORAGE | _Usage.COPY_SRC | _Usage.COPY_DST | _Usage.VERTEX
UPLOAD: int = _Usage.MAP_WRITE | _Usage.COPY_SRC
DOWNLOAD: int = _Usage.MAP_READ | _Usage.COPY_DST
PARAMS: int = _Usage.UNIFORM | _Usage.COPY_SRC | _Usage.COPY_DST

DEFAULT_CAP = 2**30


class Block:
    """A buffer. One that someone else holds too is not `reusable`."""

    __slots__ = ("buffer", "counted", "dropped", "reusable", "size", "usage")

    def __init__(self, buffer: Any, usage: int, *, ours: bool = True) -> None:
        self.buffer = buffer
        self.size: int = buffer.size
        self.usage = usage
        self.counted = ours and usage == STORAGE
        self.reusable = ours
        self.dropped = False


def size_class(size: int) -> int:
    """Eight classes an octave, so that at most an eighth of a buffer is waste."""
    return round_up(size, max(256, 1 << max((size - 1).bit_length() - 4, 0)))


def _configured_cap() -> int:
    text = os.environ.get("GPUACT_POOL_BYTES", "").strip()
    if text and not text.isdecimal():
        raise ParameterError(f"GPUACT_POOL_BYTES is {text!r}. Set it to a whole number of bytes.")
    return int(text) if text else DEFAULT_CAP


class Pool:
    def __init__(self, device: Any, largest: int, counters: Counters) -> None:
        self.cap = _configured_cap()
        # Whether a block has gone since the stream last let go of bind groups that hold one.
        self.has_dropped = False
        self._device = device
        self._largest = largest
        self._counters = counters
        self._free: dict[tuple[int, int], list[Block]] = {}
        self._by_age: dict[Block, None] = {}
        self._released: deque[Block] = deque()
        # Finalizers call this, in any thread and at any moment, so it only appends to a queue.
        self.release = self._released.append

    def acquire(self, size: int, usage: int = STORAGE) -> Block:
        """The block freed last, so that a loop meets the same buffers, and bind groups, again."""
        if self._released:
            self.collect()
        size, counters = min(size_class(size), self._largest), self._counters
        free = self._free.get((usage, size))
        if free:
            block = free.pop()
            del self._by_age[block]
            counters.bytes_pooled -= size
        else:
            block = self.create(size, usage)
        if block.counted:
            counters.bytes_in_use += size
            if counters.bytes_in_use > counters.bytes_peak:
                counters.bytes_peak = counters.bytes_in_use
        return block

    def create(self, size: int, usage: int) -> Block:
        try:
            buffer = self._device.create_buffer(size=size, usage=usage)
        except wgpu.GPUError as error:
            raise OutOfMemoryError(
                f"The device has no room for a buffer of {size:,} bytes; tensors hold "
                f"{self._counters.bytes_in_use:,}. Drop some, or work in smaller pieces."
            ) from error
        self._counters.buffers_created += 1
        return Block(buffer, usage)

    def collect(self) -> None:
        """Take back what has been released, and trim the pool to its cap."""
        counters = self._counters
        while self._released:
            block = self._released.popleft()
            if block.counted:
                counters.bytes_in_use -= block.size
            if block.reusable:
                self._free.setdefault((block.usage, block.size), []).append(block)
                self._by_age[block] = None
                counters.bytes_pooled += block.size
            else:
                block.dropped = self.has_dropped = True
        if counters.bytes_pooled > self.cap:
            self.trim(self.cap)

    def trim(self, limit: int) -> None:
        """Drop the blocks that have waited longest, until at most `limit` bytes remain."""
        while self._counters.bytes_pooled > limit:
            block = next(iter(self._by_age))
            del self._by_age[block]
            self._free[block.usage, block.size].remove(block)
            self._counters.bytes_pooled -= block.size
            block.dropped = self.has_dropped = True
