"""The buffer pool, which reuses whole buffers by size class.

Hold the stream's lock for every call except `Pool.release`.

We never call `destroy` on a buffer, because submitting work that uses a destroyed buffer aborts the
process. We drop our references instead, and wgpu frees the buffer once the last work that uses it
is done.

Python raises a KeyboardInterrupt only at a call or at the end of a loop iteration. Updates that
must happen together therefore have no call or loop between them.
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
# VERTEX usage costs nothing, and lets another wgpu program draw from a tensor's buffer.
STORAGE: int = _Usage.STORAGE | _Usage.COPY_SRC | _Usage.COPY_DST | _Usage.VERTEX
UPLOAD: int = _Usage.MAP_WRITE | _Usage.COPY_SRC
DOWNLOAD: int = _Usage.MAP_READ | _Usage.COPY_DST
# The usages of a model's inputs (FEED) and outputs (RESULT) on a device that shares the host's
# memory. The host maps them directly, with no staging buffer. Each is mapped for writing or for
# reading but not both, because host-writable memory is often uncached and very slow to read.
FEED: int = _Usage.STORAGE | UPLOAD
RESULT: int = _Usage.STORAGE | _Usage.COPY_SRC | DOWNLOAD
PARAMS: int = _Usage.UNIFORM | _Usage.COPY_SRC | _Usage.COPY_DST

# The most bytes of unused buffers that the pool keeps, unless GPUACT_POOL_BYTES says otherwise.
DEFAULT_CAP = 2**30
# On a software adapter, leave this much host memory free after allocating a tensor. The driver
# crashes when one of its own allocations fails.
_SPARE_BYTES = 32 * 2**20


class Ticket:
    """The outcome of one submit. If it failed, `error` says why, and its outputs are invalid."""

    error: str | None = None


_NO_WORK = Ticket()


class Block:
    """A wgpu buffer, with the ticket of the last submit that wrote to it.

    The pool never reuses a block that has either of these flags:

    - `shared`: another wgpu program holds the buffer too.
    - `unsettled`: it is a FEED or RESULT buffer whose run did not finish. Pending work may still
      use it, and submitting that work while a later run has it mapped would abort the process.
    """

    __slots__ = ("buffer", "counted", "dropped", "shared", "size", "ticket", "unsettled", "usage")

    def __init__(self, buffer: Any, *, ours: bool = True) -> None:
        self.buffer = buffer
        self.usage: int = buffer.usage
        # The size of a binding or a copy must be a multiple of four bytes.
        self.size: int = buffer.size - buffer.size % 4
        # Whether the block counts towards `Pool.bytes_in_use`. Staging buffers and the user's own
        # buffers do not.
        self.counted = ours and bool(self.usage & _Usage.STORAGE)
        self.shared = not ours
        # `dropped` is set once the pool has let go of the block for good.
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
        # Whether a block has been dropped since the stream last purged its cached bind groups.
        self.has_dropped = False
        self._device = device
        self._largest = largest
        self._health = health
        self._is_software = is_software
        self._free: defaultdict[tuple[int, int], deque[Block]] = defaultdict(deque)
        self._by_age: OrderedDict[Block, None] = OrderedDict()
        # Keeps the blocks in use reachable. Otherwise, when the garbage collector frees a tensor in
        # a reference cycle, it would finalize the tensor's wgpu buffer too.
        self._in_use: dict[Block, None] = {}
        self._released: deque[Block] = deque()
        # Finalizers call this, in any thread and at any moment, so it only appends to a queue.
        self.release = self._released.append

    def size_class(self, size: int) -> int:
        """Round `size` up to a size that the pool keeps.

        Above 4 KiB there are eight sizes for each power of two, so at most an eighth of a buffer is
        wasted.
        """
        step = 256 if size <= 4096 else 1 << ((size - 1).bit_length() - 4)
        return min(round_up(size, step), self._largest)

    def acquire(self, size: int, usage: int = STORAGE) -> Block:
        """Return a free block of `size` bytes, or a new one. `size` must be a size class.

        The most recently freed block is reused first. A loop then gets the same buffers on every
        iteration, and so hits the bind group cache.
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
            # `round_trip` clears this flag when the run has finished.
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
                f"{self.bytes_in_use:,}. Delete unused tensors, or work in smaller pieces."
            )
        counts.buffers_created += 1
        return Block(buffer)

    def collect(self) -> None:
        """Move released blocks to the free lists, and trim the pool to its cap."""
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
        """Drop the least recently used free blocks until at most `limit` bytes remain."""
        while self.bytes_pooled > limit:
            block = next(iter(self._by_age))
            del self._by_age[block], self._free[block.usage, block.size][0]
            self.bytes_pooled -= block.size
            block.dropped = self.has_dropped = True
