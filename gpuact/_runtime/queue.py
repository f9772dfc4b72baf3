"""Encodes pending work for the device's queue, and waits for submitted work.

Uploads go through our own staging buffers, not through `write_buffer`. That call would run before
work that is already recorded, and it loses the device if it runs out of memory.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from operator import setitem
from typing import Any, TypeVar

import wgpu

from gpuact._core.errors import DeviceError
from gpuact._core.limits import PARAMS_BYTES
from gpuact._core.lock import Lock
from gpuact._runtime.commands import MAX_BIND_GROUPS, Encoder, Transfer, Work
from gpuact._runtime.health import Health
from gpuact._runtime.native import Mapper
from gpuact._runtime.pass_counter import PassCounter
from gpuact._runtime.pool import PARAMS, UPLOAD, Block, Pool

T = TypeVar("T")

# Kernel parameters are uploaded through a ring of this many staging buffers. Mapping a buffer waits
# for the submit that last used it, so Python can be at most this many submits ahead of the device.
SUBMITS_AHEAD = 4
RING_BYTES = 2**18
# If the outstanding work costs more than this, wait by sleeping and polling, so that Ctrl-C works.
# Cost is an estimate of the number of arithmetic operations.
_LONG_COST = 2**31
# If the outstanding work costs less than this, busy-poll for `_POLLING_SECONDS` before blocking,
# because waking a blocked thread can take longer than the work.
_SHORT_COST = 2**24
_POLLING_SECONDS = 3e-4
_READ: int = wgpu.MapMode.READ
_WRITE: int = wgpu.MapMode.WRITE


class Queue:
    """The part of a stream that talks to the wgpu queue.

    Hold the stream's lock for every method except `wait` and `use_mapped`. Those two take only
    `turn`, the lock around driver calls, which does nothing except on OpenGL.
    """

    def __init__(
        self,
        device: Any,
        binding_bytes: int,
        pool: Pool,
        health: Health,
        turn: Lock,
    ) -> None:
        self.encoder = Encoder(device, binding_bytes)
        # These are running totals, so that two threads that wait for the same work do not both
        # subtract its cost.
        self._submitted_cost = self._done_cost = 0
        # The profiler sets this hook to time what the host does with a mapped block.
        self.watch: Callable[[Block, Callable[[Any], Any]], Callable[[Any], Any]] | None = None
        self._device = device
        self._pool = pool
        self._health = health
        self._turn = turn
        self._mapper = Mapper(device)
        self._ring: deque[Block] = deque()
        self._uniforms: Block | None = None
        # The contents of `_uniforms` after all submitted work has run, or None if unknown.
        self._params: bytearray | None = None

    @property
    def cost(self) -> int:
        """The cost of the work that has been submitted and is not yet known to be done."""
        return self._submitted_cost - self._done_cost

    def encode(
        self, work: Work, readback: Sequence[Transfer], counter: PassCounter | None
    ) -> tuple[Any, int]:
        """Encode `work` and then `readback`. Return the command buffer and a count of passes.

        The count is how many compute passes increment `counter`, and so is 0 without one. It is
        safe to call this again after an interrupt.
        """
        for block in work.shared:
            self.require_intact(block)
        if len(self.encoder.bind_groups) > MAX_BIND_GROUPS:
            # Wait before clearing the cache, because running work keeps its bind groups alive. On
            # Mesa 26, each bind group uses one of the process's 65,530 memory mappings.
            self.wait()
            self.encoder.bind_groups = {}
        # Skip uploading unchanged parameters only if the device is idle. Otherwise, mapping a
        # staging buffer is what keeps Python from running far ahead.
        if self.cost or work.params != self._params:
            self._params = None
        size = len(work.params) if self._params is None else 0
        # Every dispatch binds PARAMS_BYTES from its own offset, so leave that much room at the end.
        if self._uniforms is None or self._uniforms.size < size + PARAMS_BYTES:
            room = max(1 << (size + PARAMS_BYTES - 1).bit_length(), RING_BYTES)
            self._uniforms = self._pool.create(room, PARAMS)
        data = work.inline + work.params if size else work.inline
        staging = self._stage(work, data) if data else None
        fill = Transfer(staging, len(work.inline), self._uniforms, 0, size)
        return self.encoder.encode([*work.commands, *readback], fill, counter)

    def note_submitted(self, work: Work) -> None:
        self._submitted_cost += work.cost
        self._params = work.params

    def forget_uniforms(self) -> None:
        """Make the next submit upload its parameters, because the last upload may not have run."""
        self._params = None

    def _stage(self, work: Work, data: bytearray) -> Block:
        """Write `data` to a staging buffer, taken from the ring if `data` fits, and return it."""
        pool = self._pool
        while len(self._ring) < SUBMITS_AHEAD:
            self._ring.append(pool.create(RING_BYTES, UPLOAD))
        fits = len(data) <= RING_BYTES
        block = self._ring.popleft() if fits else pool.acquire(pool.size_class(len(data)), UPLOAD)
        self._use_mapped(block, len(data), lambda mapped: setitem(mapped, slice(len(data)), data))
        (self._ring if fits else work.staging).append(block)
        return block

    def require_intact(self, block: Block) -> None:
        """Raise if a shared buffer is mapped or destroyed.

        Submitting work that uses such a buffer would abort the process.
        """
        if block.buffer.map_state != "unmapped":
            raise DeviceError(
                "A wgpu buffer that you share with gpuact is mapped. Call its unmap() before you "
                "use its tensor."
            )
        try:
            self.encoder.try_binding(block)
        except wgpu.GPUError as error:
            self._health.examine(error)
            raise DeviceError(
                "A wgpu buffer that you share with gpuact has been destroyed. Destroy it only "
                "after the last op on its tensor, and outside ga.batch()."
            ) from error

    def use_mapped(self, block: Block, size: int, use: Callable[[Any], T]) -> T:
        """Map the block once the device is done with it, and call `use` on its first `size` bytes.

        If this raises, the caller must not reuse the block.
        """
        watch = self.watch
        return self._use_mapped(block, size, watch(block, use) if watch else use)

    def _use_mapped(self, block: Block, size: int, use: Callable[[Any], T]) -> T:
        mode = _WRITE if block.usage & wgpu.BufferUsage.MAP_WRITE else _READ
        submitted = self._submitted_cost
        try:
            result = self._turn.hold(
                self._mapper.use_mapped, block.buffer, mode, size, self._poll_until, use
            )
        except (wgpu.GPUError, DeviceError) as error:
            self._health.examine(error)
            raise DeviceError(f"Could not map a buffer: {error}") from error
        if mode == _READ:
            self._done_cost = max(self._done_cost, submitted)
        return result

    def wait(self) -> None:
        """Block until all the work submitted so far is done."""
        submitted = self._submitted_cost
        if self.cost > _LONG_COST:
            self._turn.hold(self._mapper.await_submitted, self._poll_until)
        else:
            self._turn.hold(self._mapper.poll, True)
        self._done_cost = max(self._done_cost, submitted)

    def _poll_until(self, is_done: Callable[[], bool]) -> None:
        cost, started = self.cost, time.perf_counter()
        self._mapper.poll(wait=False)
        while not is_done():
            waited = time.perf_counter() - started
            if cost > _LONG_COST:
                time.sleep(min(waited / 64, 0.01))
            is_brief = cost < _SHORT_COST and waited < _POLLING_SECONDS
            self._mapper.poll(wait=not is_brief and cost <= _LONG_COST)
