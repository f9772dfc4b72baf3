"""Makes pending work ready for the device's queue, and waits for what has gone to it.

Nothing goes through `write_buffer`. It would run ahead of work that is already recorded, and it
loses the device if it runs out of memory. Bytes go through staging buffers of our own instead.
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

# Parameters go through a ring of this many buffers. Mapping one waits for its last submit, which
# keeps Python from running further ahead of the device.
SUBMITS_AHEAD = 4
RING_BYTES = 2**18
# A wait for more arithmetic than this is done in naps, so that Ctrl-C gets through.
_LONG_COST = 2**31
# A wait for less than this polls at first, as waking a thread can take longer than such work does.
_SHORT_COST = 2**24
_POLLING_SECONDS = 3e-4
_READ: int = wgpu.MapMode.READ
_WRITE: int = wgpu.MapMode.WRITE


class Queue:
    """The stream's lock guards all but `wait` and `use_mapped`, which take the driver's `turn`."""

    def __init__(
        self,
        device: Any,
        binding_bytes: int,
        pool: Pool,
        health: Health,
        turn: Lock,
    ) -> None:
        self.encoder = Encoder(device, binding_bytes)
        # Running totals, so that threads which wait for the same work count it once.
        self._submitted_cost = self._done_cost = 0
        # The profiler's way to time what the host does with a mapped block.
        self.watch: Callable[[Block, Callable[[Any], Any]], Callable[[Any], Any]] | None = None
        self._device = device
        self._pool = pool
        self._health = health
        self._turn = turn
        self._mapper = Mapper(device)
        self._ring: deque[Block] = deque()
        self._uniforms: Block | None = None
        # What `_uniforms` holds once all that is submitted has run, if that is known.
        self._params: bytearray | None = None

    @property
    def cost(self) -> int:
        """Of the work that is submitted, and not known to be done."""
        return self._submitted_cost - self._done_cost

    def encode(
        self, work: Work, readback: Sequence[Transfer], counter: PassCounter | None
    ) -> tuple[Any, int]:
        """A command buffer, and its passes. If this is interrupted, it can be done again."""
        for block in work.shared:
            self.require_intact(block)
        if len(self.encoder.bind_groups) > MAX_BIND_GROUPS:
            # Running work keeps its own alive, and on Mesa 26 each takes one of 65,530 mappings.
            self.wait()
            self.encoder.bind_groups = {}
        # Skip uploading unchanged parameters only if the device is idle. Otherwise, mapping a
        # staging buffer is what keeps Python from running far ahead.
        if self.cost or work.params != self._params:
            self._params = None
        size = len(work.params) if self._params is None else 0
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
        """The copy that was to fill them may not have run."""
        self._params = None

    def _stage(self, work: Work, data: bytearray) -> Block:
        pool = self._pool
        while len(self._ring) < SUBMITS_AHEAD:
            self._ring.append(pool.create(RING_BYTES, UPLOAD))
        fits = len(data) <= RING_BYTES
        block = self._ring.popleft() if fits else pool.acquire(pool.size_class(len(data)), UPLOAD)
        self._use_mapped(block, len(data), lambda mapped: setitem(mapped, slice(len(data)), data))
        (self._ring if fits else work.staging).append(block)
        return block

    def require_intact(self, block: Block) -> None:
        """Submitting work on a mapped or destroyed buffer aborts the process."""
        if block.buffer.map_state != "unmapped":
            raise DeviceError("A shared buffer is mapped. Unmap it while gpuact uses it.")
        try:
            self.encoder.try_binding(block)
        except wgpu.GPUError as error:
            self._health.examine(error)
            raise DeviceError(
                "A shared buffer has been destroyed. Keep it until our work on it is submitted."
            ) from error

    def use_mapped(self, block: Block, size: int, use: Callable[[Any], T]) -> T:
        """Wait for a mappable buffer, and give `use` its bytes. If this raises, drop the block."""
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
        """Until all that is submitted by now is done."""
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
