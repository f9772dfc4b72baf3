"""A device's one stream of work. Calls append to it, and a flush sends it as one command buffer.

Uploads are copies within the stream, like everything else. `write_buffer` would run ahead of
earlier commands, so it is used only for the uniform buffer, once in each submit. That order is why
a freed buffer can be handed out again at once, while work that uses it is still pending.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import wgpu

from gpuact._core.errors import DeviceError, OutOfMemoryError
from gpuact._core.launch import MAX_SUBMIT_COST, PARAMS_BYTES, Capabilities, round_up
from gpuact._runtime.commands import Encoder, Run, Stretch, Transfer, aligned
from gpuact._runtime.pipelines import PipelineCache
from gpuact._runtime.pool import DOWNLOAD, PARAMS, STORAGE, UPLOAD, Block, Pool
from gpuact._runtime.stats import Counters

T = TypeVar("T")

# Outside a batch, work goes out once this much has gathered.
FLUSH_COMMANDS = 256
FLUSH_BYTES = 64 * 2**20
_FLUSH_STAGED_BYTES = 16 * 2**20
# Up to this size, an upload rides in the uniform buffer, which saves mapping one of its own.
_INLINE_BYTES = 64 * 2**10
# Python may run this many submits ahead of the device, so that a queue cannot grow for ever.
_SUBMITS_AHEAD = 16


class Ticket:
    """Stands for one submit. Whatever that writes is unreadable if it failed."""

    error: str | None = None


class _Batching(threading.local):
    """The streams that this thread has used inside `batch()`; None outside one."""

    streams: set["Stream"] | None = None


batching = _Batching()


class Stream:
    def __init__(self, device: Any, capabilities: Capabilities, one_at_a_time: bool) -> None:
        self.wgpu = device
        self.capabilities = capabilities
        self.counters = Counters()
        self._lock = threading.RLock()
        # OpenGL has one context, and wgpu aborts if a thread waits long for it.
        self._turn: AbstractContextManager[Any] = self._lock if one_at_a_time else nullcontext()
        self.pool = Pool(device, capabilities.buffer_bytes, self.counters)
        self.pipelines = PipelineCache(device, self.counters, self._turn)
        self.encoder = Encoder(device, capabilities.binding_bytes)
        self._params_block: Block | None = None
        self._submits_ahead = 0
        # wgpu calls back into a wait that was interrupted, so its promise must outlive it.
        self._abandoned: list[Any] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._ticket = Ticket()
        self._commands: list[Run | Transfer] = []
        self._params = bytearray()
        self._staging: list[Block] = []
        self._dispatches = self._bytes = self._staged_bytes = self._cost = 0

    def run(
        self,
        stretches: Sequence[Stretch],
        inputs: list[Block],
        sizes: Sequence[int],
        scratch: Sequence[int],
    ) -> tuple[list[Block], Ticket]:
        """Record work on `inputs` and on new blocks of `sizes`; those at `scratch` go back."""
        with self._lock:
            blocks = inputs.copy()
            try:
                for size in sizes:
                    blocks.append(self._acquire(size))
                for dispatches, params, cost in stretches:
                    self._make_room(cost)
                    start = len(self._params)
                    self._params += params
                    self._commands.append(Run(dispatches, blocks, start))
                    self._dispatches += len(dispatches)
                    self._cost += cost
            except BaseException:
                scratch = range(len(inputs), len(blocks))
                raise
            finally:
                for slot in reversed(scratch):
                    self.pool.release(blocks[slot])
            self._bytes += sum(sizes)
            return blocks, self._ticket

    def upload(self, data: memoryview) -> tuple[Block, Ticket]:
        with self._lock:
            block = self._acquire(data.nbytes)
        try:
            for start in range(0, data.nbytes, _FLUSH_STAGED_BYTES):
                ticket = self._upload_part(data[start : start + _FLUSH_STAGED_BYTES], block, start)
        except BaseException:
            self.pool.release(block)
            raise
        with self._lock:
            self.counters.uploads += 1
        return block, ticket

    def _upload_part(self, data: memoryview, target: Block, offset: int) -> Ticket:
        size = round_up(data.nbytes, 4)
        with self._lock:
            self._make_room(staged=size)
            self._bytes += size
            if size <= _INLINE_BYTES:
                start = len(self._params)
                self._params += aligned(data.tobytes())
                self._commands.append(Transfer(None, start, target, offset, size))
                return self._ticket
            # Our own staging buffer: running out of memory inside `write_buffer` loses the device.
            staging = self._acquire(size, UPLOAD)
        self._while_mapped(staging, "WRITE", size, lambda: staging.buffer.write_mapped(data))
        with self._lock:
            self._commands.append(Transfer(staging, 0, target, offset, size))
            self._staging.append(staging)
            self._staged_bytes += size
            return self._ticket

    def read(self, regions: Sequence[tuple[Block, int, int]], consume: Callable[[Any], T]) -> T:
        """Submit, and give `consume` the bytes of each (block, offset, size), end to end."""
        total = sum(size for _, _, size in regions)
        with self._lock:
            staging, start, copies = self._acquire(total, DOWNLOAD), 0, []
            for block, offset, size in regions:
                copies.append(Transfer(block, offset, staging, start, size))
                start += size
            self._submit(copies)
            self.counters.readbacks += 1
            self._submits_ahead = 0
        # Plain "READ" makes wgpu-py submit once more, to flush a queue that we have just flushed.
        result = self._while_mapped(
            staging, "READ_NOSYNC", total, lambda: consume(staging.buffer.read_mapped(copy=False))
        )
        self.pool.release(staging)
        return result

    def flush(self) -> None:
        with self._lock:
            if self._commands:
                self._submit()
                if self._submits_ahead > _SUBMITS_AHEAD:
                    self._wait_until_idle()

    def synchronize(self) -> None:
        self.flush()
        self._wait_until_idle()

    @contextmanager
    def encoding_with(self, encoder: Encoder) -> Iterator[None]:
        with self._lock:
            self.flush()
            usual, self.encoder = self.encoder, encoder
        try:
            yield
            self.flush()
        finally:
            self.encoder = usual

    def collect(self) -> None:
        with self._lock:
            self.pool.collect()
            if self.pool.has_dropped:
                self.encoder.forget_dropped()
                # Pending work would bind a dropped block again.
                self.pool.has_dropped = bool(self._commands)

    def empty_cache(self) -> None:
        with self._lock:
            if batching.streams is None:
                self.flush()
            self.pool.collect()
            self.pool.trim(0)
            self.collect()
        self._wait_until_idle()

    def _acquire(self, size: int, usage: int = STORAGE) -> Block:
        try:
            return self.pool.acquire(size, usage)
        except OutOfMemoryError:
            self.flush()
            self.empty_cache()
            return self.pool.acquire(size, usage)

    def _make_room(self, cost: int = 0, staged: int = 0) -> None:
        """Flush before new work, not after, so that the last op can share a readback's submit."""
        if batching.streams is not None:
            batching.streams.add(self)
        elif (
            max(self._dispatches, len(self._commands)) >= FLUSH_COMMANDS
            or self._bytes >= FLUSH_BYTES
            or self._cost + cost > MAX_SUBMIT_COST
            or (self._staged_bytes + staged > _FLUSH_STAGED_BYTES and staged > _INLINE_BYTES)
        ):
            self.flush()

    def _submit(self, readback: Sequence[Transfer] = ()) -> None:
        """If this is interrupted before the submit itself, the work is still pending."""
        try:
            params = self._write_params()
            command_buffer = self.encoder.encode([*self._commands, *readback], params)
        except (wgpu.GPUError, OutOfMemoryError) as error:
            self._ticket.error = f"The device refused the work that computes this tensor: {error}"
            self._start_afresh()
            raise DeviceError(f"The device refused the pending work: {error}") from error
        staging, dispatches = self._staging, self._dispatches
        try:
            self.wgpu.queue.submit([command_buffer])
        finally:
            self._start_afresh()
        self.counters.submits += 1
        self.counters.dispatches += dispatches
        self._submits_ahead += 1
        for block in staging:
            self.pool.release(block)
        if self.pool.has_dropped:
            self.collect()

    def _write_params(self) -> Block:
        needed = len(self._params) + PARAMS_BYTES
        if self._params_block is None or self._params_block.size < needed:
            size = max(1 << (needed - 1).bit_length(), 2**18)
            self._params_block = self.pool.create(size, PARAMS)
        if self._params:
            self.wgpu.queue.write_buffer(self._params_block.buffer, 0, bytes(self._params))
        return self._params_block

    def _while_mapped(self, block: Block, mode: str, size: int, use: Callable[[], T]) -> T:
        """Outside the stream's lock, so that other threads go on. A failure drops the block."""
        with self._turn:
            self._wait_for(block.buffer.map_async(mode, 0, size))
            try:
                return use()
            finally:
                block.buffer.unmap()

    def _wait_until_idle(self) -> None:
        with self._turn:
            self._wait_for(self.wgpu.queue.on_submitted_work_done_async())
            self._submits_ahead = 0

    def _wait_for(self, promise: Any) -> None:
        try:
            promise.sync_wait()
        except RuntimeError as error:
            raise DeviceError(f"The device failed while we waited for it: {error}") from error
        except BaseException:
            self._abandoned.append(promise)
            raise
