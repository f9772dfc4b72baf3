"""Whole buffers, handed out by size class. The stream's lock guards all but `Pool.release`.

No buffer is ever destroyed, only dropped: submitting work that uses a destroyed one aborts the
process, whereas wgpu frees a dropped one when the last work that uses it is done.

Python raises a KeyboardInterrupt only at a call or a loop, so neither comes between two changes
that belong together.
"""

import os
from collections import OrderedDict, defaultdict, deque
from typing import Any

import wgpu

from gpuact._core.errors import OutOfMemoryError, ParameterError
from gpuact._core.launch import round_up
from gpuact._runtime import native
from gpuact._runtime.health import Health
from gpuact._runtime.stats import counts

_Usage = wgpu.BufferUsage
# Vertex use costs nothing, and lets another wgpu program draw from a tensor.
STORAGE: int = _Usage.STORAGE | _Usage.COPY_SRC | _Usage.COPY_DST | _Usage.VERTEX
UPLOAD: int = _Usage.MAP_WRITE | _Usage.COPY_SRC
DOWNLOAD: int = _Usage.MAP_READ | _Usage.COPY_DST
# Where the device shares the host's memory, these need no staging. Each is mapped one way only, as
# memory that the host may write is often uncached, and very slow to read.
FEED: int = _Usage.STORAGE | UPLOAD
RESULT: int = _Usage.STORAGE | _Usage.COPY_SRC | DOWNLOAD
PARAMS: int = _Usage.UNIFORM | _Usage.COPY_SRC | _Usage.COPY_DST

DEFAULT_CAP = 2**30
# Tensors leave a software driver this much, as it crashes when an allocation of its own fails.
_SPARE_BYTES = 32 * 2**20


class Ticket:
    """Stands for one submit. Whatever that writes is unreadable if it failed."""

    error: str | None = None


_NO_WORK = Ticket()


class Block:
    """A buffer, and the submit that wrote it last. One that is `shared` is never reused.

    Nor is a feed or a result whose call ended `unsettled`: pending work may still use it, and
    submitting that while the next call has it mapped would abort the process.
    """

    __slots__ = ("buffer", "counted", "dropped", "shared", "size", "ticket", "unsettled", "usage")

    def __init__(self, buffer: Any, *, ours: bool = True) -> None:
        self.buffer = buffer
        self.usage: int = buffer.usage
        # Bindings and copies take whole words.
        self.size: int = buffer.size - buffer.size % 4
        self.counted = ours and bool(self.usage & _Usage.STORAGE)
        self.shared = not ours
        self.dropped = self.unsettled = False
        self.ticket = _NO_WORK


def _configured_cap() -> int:
    text = os.environ.get("GPUACT_POOL_BYTES", "").strip()
    if text and not text.isdecimal():
        raise ParameterError(f"GPUACT_POOL_BYTES is {text!r}. Set it to a whole number of bytes.")
    return int(text) if text else DEFAULT_CAP


class Pool:
    def __init__(self, device: Any, largest: int, health: Health, is_software: bool) -> None:
        self.cap = _configured_cap()
        self.bytes_in_use = self.bytes_pooled = self.bytes_peak = 0
        # Whether a block has gone since the stream last let go of bind groups that hold one.
        self.has_dropped = False
        self._device = device
        self._largest = largest
        self._health = health
        self._is_software = is_software
        self._free: defaultdict[tuple[int, int], deque[Block]] = defaultdict(deque)
        self._by_age: OrderedDict[Block, None] = OrderedDict()
        # Else a tensor that dies in a reference cycle would have its buffer finalized with it.
        self._in_use: dict[Block, None] = {}
        self._released: deque[Block] = deque()
        # Finalizers call this, in any thread and at any moment, so it only appends to a queue.
        self.release = self._released.append

    def size_class(self, size: int) -> int:
        """Eight classes an octave, so that at most an eighth of a buffer is waste."""
        step = 256 if size <= 4096 else 1 << ((size - 1).bit_length() - 4)
        return min(round_up(size, step), self._largest)

    def acquire(self, size: int, usage: int = STORAGE) -> Block:
        """The block freed last, so that a loop meets the same buffers, and bind groups, again.

        `size` is a size class.
        """
        if self._released:
            self.collect()
        free = self._free[usage, size]
        if free:
            block = free[-1]
            del free[-1], self._by_age[block]
            self.bytes_pooled -= size
        else:
            block = self.create(size, usage)
        if block.counted:
            block.unsettled = usage != STORAGE
            self._in_use[block] = None
            self.bytes_in_use += size
            if self.bytes_in_use > self.bytes_peak:
                self.bytes_peak = self.bytes_in_use
        return block

    def create(self, size: int, usage: int) -> Block:
        buffer = None
        try:
            if self._is_software:
                spare = _SPARE_BYTES if usage & _Usage.STORAGE else 1
                buffer = native.create_in_host_memory(self._device, size, usage, spare)
            else:
                buffer = self._device.create_buffer(size=size, usage=usage)
        except wgpu.GPUError as error:
            self._health.examine(error)
        if buffer is None:
            raise OutOfMemoryError(
                f"The device has no room for a buffer of {size:,} bytes; tensors hold "
                f"{self.bytes_in_use:,}. Drop some, or work in smaller pieces."
            )
        counts.buffers_created += 1
        return Block(buffer)

    def collect(self) -> None:
        """Take back what has been released, and trim the pool to its cap."""
        released = self._released
        while released:
            block = released[0]
            del released[0]
            if block.counted:
                del self._in_use[block]
                self.bytes_in_use -= block.size
            if block.shared or block.unsettled:
                block.dropped = self.has_dropped = True
            else:
                self._by_age[block] = None
                self.bytes_pooled += block.size
                self._free[block.usage, block.size].append(block)
        if self.bytes_pooled > self.cap:
            self.trim(self.cap)

    def trim(self, limit: int) -> None:
        """Drop the blocks that have waited longest, until at most `limit` bytes remain."""
        while self.bytes_pooled > limit:
            block = next(iter(self._by_age))
            del self._by_age[block], self._free[block.usage, block.size][0]
            self.bytes_pooled -= block.size
            block.dropped = self.has_dropped = True
