"""A device's one stream of work. Calls append to it, and a flush sends it as one command buffer.

Uploads are copies within the stream, like everything else. That order is why a freed buffer can be
handed out again at once, while work that uses it is still pending.
"""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import wgpu

from gpuact._core.errors import DeviceError, OutOfMemoryError
from gpuact._core.launch import Capabilities, round_up
from gpuact._core.limits import MAX_SUBMIT_COST
from gpuact._runtime import native
from gpuact._runtime.commands import Encoder, Run, Stretch, Transfer, Work
from gpuact._runtime.health import Health
from gpuact._runtime.pipelines import PipelineCache
from gpuact._runtime.pool import DOWNLOAD, UPLOAD, Block, Pool
from gpuact._runtime.queue import RING_BYTES, Queue
from gpuact._runtime.stats import counts

T = TypeVar("T")

# Outside a batch, work goes out once this much has gathered.
FLUSH_COMMANDS = 256
FLUSH_BYTES = 64 * 2**20
FLUSH_STAGED_BYTES = 16 * 2**20
# Up to this size, an upload rides with the parameters, which saves mapping a buffer of its own.
INLINE_BYTES = 64 * 2**10
# Even a batch goes out at this many dispatches, or bytes of parameters and small uploads.
MAX_BATCH_DISPATCHES = 2**15
MAX_BATCH_BYTES = 2**26


class _Batching(threading.local):
    """The streams that this thread has used inside `batch()`; None outside one."""

    streams: set["Stream"] | None = None


batching = _Batching()


class Stream:
    """With an `exclusive` lock, no thread calls the driver without holding it."""

    def __init__(
        self, device: Any, capabilities: Capabilities, is_software: bool, exclusive: Any
    ) -> None:
        self.wgpu = device
        self.capabilities = capabilities
        self.health = Health(device)
        self._lock: Any = exclusive or threading.RLock()
        turn: AbstractContextManager[Any] = exclusive or nullcontext()
        self.pool = Pool(device, capabilities.buffer_bytes, self.health, is_software)
        self.pipelines = PipelineCache(device, self.health, turn)
        self.queue = Queue(device, capabilities.binding_bytes, self.pool, self.health, turn)
        self._work = Work()

    def locked(self) -> Any:
        self.health.check()
        if self._lock._is_owned():
            raise DeviceError(
                "gpuact was called from a finalizer or a signal handler, in the middle of another "
                "of its calls. Leave the work for that thread's own code to do."
            )
        return self._lock

    def run(
        self,
        stretches: Sequence[Stretch],
        blocks: list[Any],
        needs: Sequence[tuple[int, int]],
        scratch: Sequence[int],
        written: Sequence[int],
    ) -> None:
        """Record work on `blocks`, and on new ones, appended, for each (size, usage) of `needs`.

        Those at `scratch` go straight back, and those at `written` are inputs that are stored into.
        An input with no elements is None.
        """
        with self.locked():
            given, shared = len(blocks), []
            for block in blocks:
                if block is not None and (block.shared or block.ticket.error):
                    self._require_usable(block)
                    shared.append(block)
            try:
                for size, usage in needs:
                    blocks.append(self._acquire(size, usage))
                work = self._work
                for dispatches, params, cost, _, _ in stretches:
                    work = self._with_room(cost)
                    place = work.places.get(params)
                    if place is None:
                        place = len(work.params)
                        work.params += params
                        work.places[params] = place
                    if shared:
                        work.shared.update(shared)
                    work.dispatches += len(dispatches)
                    work.cost += cost
                    work.commands.append(Run(dispatches, blocks, place))
                for block in blocks[given:]:
                    block.ticket = work.ticket
                    work.touched_bytes += block.size
                for slot in written:
                    blocks[slot].ticket = work.ticket
                # So that it is in program order with what the buffer's other owner submits.
                if shared and batching.streams is None:
                    self._flush()
            except BaseException:
                scratch = range(given, len(blocks))
                raise
            finally:
                for slot in scratch:
                    self.pool.release(blocks[slot])

    def allocate(self, size: int, usage: int) -> Block:
        """A block for an upload."""
        with self.locked():
            block = self._acquire(self.pool.size_class(size), usage)
            counts.uploads += 1
            return block

    def write_inline(self, target: Block, offset: int, data: bytes) -> None:
        with self.locked():
            work = self._with_room()
            start, size = len(work.inline), round_up(len(data), 4)
            work.inline += data.ljust(size, b"\0")
            self._add_upload(work, Transfer(None, start, target, offset, size))

    def write_staged(
        self, target: Block, offset: int, size: int, fill: Callable[[Any], None]
    ) -> None:
        """`fill` writes into mapped memory, outside the lock, so that other threads go on."""
        with self.locked():
            if batching.streams is None and self._work.staged_bytes + size > FLUSH_STAGED_BYTES:
                self._flush()
            staging = self._acquire(self.pool.size_class(size), UPLOAD)
        self.queue.use_mapped(staging, size, fill)
        with self.locked():
            work = self._with_room()
            self._add_upload(work, Transfer(staging, 0, target, offset, size))
            work.staging.append(staging)
            work.staged_bytes += size

    def _add_upload(self, work: Work, transfer: Transfer) -> None:
        if transfer.target_offset:
            # An earlier part may have been in work that was refused.
            self._require_usable(transfer.target)
        work.commands.append(transfer)
        work.touched_bytes += transfer.size
        transfer.target.ticket = work.ticket

    def read(self, regions: Sequence[tuple[Block, int, int]], consume: Callable[[Any], T]) -> T:
        """Submit, and give `consume` the bytes of each (block, offset, size), end to end."""
        total = 0
        with self.locked():
            for block, _, size in regions:
                self._require_usable(block)
                total += size
            staging, start, copies = self._acquire(self.pool.size_class(total), DOWNLOAD), 0, []
            for block, offset, size in regions:
                copies.append(Transfer(block, offset, staging, start, size))
                start += size
            self._submit(copies)
            counts.readbacks += 1
        result = self.queue.use_mapped(staging, total, consume)
        self.pool.release(staging)
        return result

    def submit_for_mapping(self, blocks: Sequence[Block]) -> None:
        """The readback of blocks that the host maps where they are."""
        with self.locked():
            for block in blocks:
                self._require_usable(block)
            self._flush()
            counts.readbacks += 1

    def share(self, block: Block) -> None:
        """From now on another program uses the block too, so bring it up to date."""
        with self.locked():
            block.shared = True
            self._require_usable(block)
            self._flush()

    def flush(self) -> None:
        with self.locked():
            self._flush()

    def synchronize(self) -> None:
        self.flush()
        self.queue.wait()
        self.health.check()

    def collect(self) -> None:
        with self.locked():
            self._collect()

    def empty_cache(self) -> None:
        with self.locked():
            if batching.streams is None:
                self._flush()
            self._collect(keep=0)
        self.queue.wait()

    @contextmanager
    def encoding_with(self, encoder: Encoder) -> Iterator[None]:
        with self.locked():
            self._flush()
            usual, self.queue.encoder = self.queue.encoder, encoder
        try:
            yield
            self.flush()
        finally:
            self.queue.encoder = usual
            self.pool.has_dropped = True

    def _require_usable(self, block: Block) -> None:
        if block.ticket.error:
            raise DeviceError(block.ticket.error)
        if block.shared:
            self.queue.require_intact(block)

    def _collect(self, keep: int | None = None) -> None:
        self.pool.collect()
        if keep is not None:
            self.pool.trim(keep)
        if self.pool.has_dropped:
            self.queue.encoder.forget_dropped()
            # Pending work would bind a dropped block again.
            self.pool.has_dropped = bool(self._work.commands)

    def _acquire(self, size: int, usage: int) -> Block:
        try:
            return self.pool.acquire(size, usage)
        except OutOfMemoryError:
            pass
        with suppress(OutOfMemoryError):
            self._flush()
        self._free_memory()
        return self.pool.acquire(size, usage)

    def _free_memory(self) -> None:
        # A tensor in a reference cycle holds its buffer until the collector runs.
        gc.collect()
        self._collect(keep=0)
        self.queue.wait()

    def _with_room(self, cost: int = 0) -> Work:
        """Flush before new work, not after, so that the last op can share a readback's submit."""
        work = self._work
        carried = len(work.params) + len(work.inline)
        if batching.streams is not None:
            batching.streams.add(self)
            if work.dispatches >= MAX_BATCH_DISPATCHES or carried >= MAX_BATCH_BYTES:
                self._flush()
        elif (
            work.dispatches >= FLUSH_COMMANDS
            or len(work.commands) >= FLUSH_COMMANDS
            or work.touched_bytes >= FLUSH_BYTES
            or work.cost + cost > MAX_SUBMIT_COST
            # So that a flush needs no new buffer, and still works when memory is full.
            or carried > RING_BYTES - INLINE_BYTES
        ):
            self._flush()
        return self._work

    def _flush(self) -> None:
        if self._work.commands:
            self._submit()

    def _submit(self, readback: Sequence[Transfer] = ()) -> None:
        """Work that is interrupted, or finds no memory, before the submit is still pending."""
        work, fresh, submit = self._work, Work(), self.wgpu.queue.submit
        try:
            command_buffer = self._encode(work, readback)
        except (wgpu.GPUError, DeviceError) as error:
            work.ticket.error = f"The work that computes this tensor was refused: {error}"
            self._work = fresh
            self.health.examine(error)
            raise DeviceError(f"The pending work was refused, and is dropped: {error}") from error
        try:
            submit([command_buffer])
            self._work = fresh
        except BaseException as interrupt:
            if native.came_after_the_call(interrupt):
                self._work = fresh
            raise
        finally:
            if self._work is fresh:
                counts.submits += 1
                counts.dispatches += work.dispatches
                self.queue.note_submitted(work)
        for block in work.staging:
            self.pool.release(block)
        if self.pool.has_dropped:
            self._collect()

    def _encode(self, work: Work, readback: Sequence[Transfer]) -> Any:
        try:
            return self.queue.encode(work, readback)
        except OutOfMemoryError:
            pass
        self._free_memory()
        return self.queue.encode(work, readback)
