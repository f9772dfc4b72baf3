"""A device's stream: the work that has been recorded and not yet submitted.

Calls append to the stream, and a flush submits it as one command buffer. Uploads are recorded as
buffer copies, so they run in order with the dispatches. Because everything runs in order, a freed
buffer can be reused at once, even while pending work still uses it.
"""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import wgpu

from gpuact._core.errors import DeviceError, OutOfMemoryError
from gpuact._core.launch import Capabilities, round_up
from gpuact._core.limits import MAX_SUBMIT_COST
from gpuact._core.lock import Lock, NoLock
from gpuact._runtime.commands import Encoder, Run, Stretch, Transfer, Work
from gpuact._runtime.health import Health
from gpuact._runtime.pass_counter import DROPPED, PassCounter
from gpuact._runtime.pipelines import PipelineCache
from gpuact._runtime.pool import DOWNLOAD, STORAGE, UPLOAD, Block, Pool, Ticket
from gpuact._runtime.queue import RING_BYTES, Queue
from gpuact._runtime.stats import counts

P = ParamSpec("P")
T = TypeVar("T")

# Outside `batch()`, the stream is flushed when pending work reaches any of these limits: on its
# dispatches or commands, on the bytes that it allocates or uploads, and on the bytes that it holds
# in staging buffers.
FLUSH_COMMANDS = 256
FLUSH_BYTES = 64 * 2**20
FLUSH_STAGED_BYTES = 16 * 2**20
# An upload up to this size is "inline": it shares the staging buffer of the kernel parameters,
# which saves mapping another buffer.
INLINE_BYTES = 64 * 2**10
# Even inside `batch()`, the stream is flushed at this many dispatches, or this many bytes of
# parameters and inline uploads.
MAX_BATCH_DISPATCHES = 2**15
MAX_BATCH_BYTES = 2**26
# The most compute passes in one submit. Metal loses the device at 4,096 unsubmitted command
# buffers, and wgpu uses up to three of them for each pass.
MAX_PASSES = 1000


class _Batching(threading.local):
    """The streams that this thread has used inside `batch()`; None outside one."""

    streams: set["Stream"] | None = None


batching = _Batching()


def _locked(method: Callable[Concatenate["Stream", P], T]) -> Callable[Concatenate["Stream", P], T]:
    """Make a method check that the device is usable, and then run under the stream's lock."""

    @wraps(method)
    def under_the_lock(stream: "Stream", /, *args: P.args, **kwargs: P.kwargs) -> T:
        stream.health.check()
        return stream._lock.hold_once(method, stream, *args, **kwargs)

    return under_the_lock


class _Count(NamedTuple):
    """A pending readback of the pass counter.

    If the counter equals `expected`, the submits in `tickets` are known to have run.
    """

    counter: PassCounter
    staging: Block
    expected: int
    tickets: list[Ticket]


class Stream:
    """Records one device's work, and owns its buffer pool, pipeline cache and queue.

    `exclusive` is for drivers that allow only one thread at a time (OpenGL). If it is given, every
    driver call is made under that lock.
    """

    def __init__(
        self, device: Any, capabilities: Capabilities, is_software: bool, exclusive: Lock | None
    ) -> None:
        self.wgpu = device
        self.capabilities = capabilities
        self.health = Health(device)
        self._lock, turn = exclusive or Lock(), exclusive or NoLock()
        self.pool = Pool(device, capabilities.buffer_bytes, self.health, is_software)
        self.pipelines = PipelineCache(device, self.health, turn)
        self.queue = Queue(device, capabilities.binding_bytes, self.pool, self.health, turn)
        self._work = Work()
        self._counter: PassCounter | None = None

    def count_passes(self) -> None:
        """Make each later readback check that the device ran every pass (see pass_counter.py)."""
        self._counter = PassCounter(self.wgpu, self.pipelines, self.pool)

    @_locked
    def holding(self, work: Callable[[], T]) -> T:
        """Call `work` under the stream's lock."""
        return work()

    @_locked
    def run(
        self,
        stretches: Sequence[Stretch],
        blocks: list[Any],
        needs: Sequence[tuple[int, int]],
        scratch: Sequence[int],
        written: Sequence[int],
    ) -> None:
        """Record the dispatches of `stretches`, and allocate the buffers that they need.

        `blocks` holds the input buffers, with None for an empty input. This method appends a new
        block for each (size, usage) in `needs`, and then one for each workspace (a temporary buffer
        that one kernel fills for the next).

        `scratch` and `written` are indices into `blocks`. The scratch blocks and the workspaces
        return to the pool as soon as the work is recorded. `written` lists the inputs that the work
        modifies in place.
        """
        given, shared = len(blocks), []
        for block in blocks:
            if block is not None and (block.shared or block.ticket.error):
                self._require_usable(block)
                shared.append(block)
        try:
            for size, usage in needs:
                blocks.append(self._acquire(size, usage))
            for size in stretches[0].workspaces if stretches else ():
                scratch = [len(blocks), *scratch]
                blocks.append(self._acquire(self.pool.size_class(size), STORAGE))
            work = self._work
            for dispatches, params, cost, *_ in self.queue.encoder.pieces(stretches):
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
                work.commands.append(Run(dispatches, blocks, place, cost))
            for block in blocks[given:]:
                block.ticket = work.ticket
                work.touched_bytes += block.size
            for slot in written:
                blocks[slot].ticket = work.ticket
            # Submit work on a shared buffer at once, so that it runs in program order with the work
            # that the buffer's other owner submits.
            if shared and batching.streams is None:
                self._flush()
        except BaseException:
            scratch = range(given, len(blocks))
            raise
        finally:
            for slot in scratch:
                self.pool.release(blocks[slot])

    @_locked
    def allocate(self, size: int, usage: int) -> Block:
        """Return a block of at least `size` bytes, and count it as an upload."""
        block = self._acquire(self.pool.size_class(size), usage)
        counts.uploads += 1
        return block

    @_locked
    def write_inline(self, target: Block, offset: int, data: bytes) -> None:
        """Record a small upload, of at most INLINE_BYTES, to byte `offset` of `target`."""
        work = self._with_room()
        start, size = len(work.inline), round_up(len(data), 4)
        work.inline += data.ljust(size, b"\0")
        self._add_upload(work, Transfer(None, start, target, offset, size))

    @_locked
    def copy(self, source: Block, target: Block, size: int) -> None:
        self._require_usable(source)
        self._add_upload(self._with_room(), Transfer(source, 0, target, 0, size))

    def write_staged(
        self, target: Block, offset: int, size: int, fill: Callable[[Any], None]
    ) -> None:
        """Record an upload through a staging buffer, whose mapped bytes `fill` must write.

        `fill` runs outside the stream's lock, so that it does not block other threads.
        """
        staging = self._staging_for_upload(size)
        self.queue.use_mapped(staging, size, fill)
        self._add_staged(Transfer(staging, 0, target, offset, size))

    @_locked
    def _staging_for_upload(self, size: int) -> Block:
        if batching.streams is None and self._work.staged_bytes + size > FLUSH_STAGED_BYTES:
            self._flush()
        return self._acquire(self.pool.size_class(size), UPLOAD)

    @_locked
    def _add_staged(self, transfer: Transfer) -> None:
        assert transfer.source is not None
        work = self._with_room()
        self._add_upload(work, transfer)
        work.staging.append(transfer.source)
        work.staged_bytes += transfer.size

    def _add_upload(self, work: Work, transfer: Transfer) -> None:
        if transfer.target_offset:
            # This continues an upload in parts. Raise if the submit of an earlier part failed.
            self._require_usable(transfer.target)
        if work.commands and isinstance(work.commands[-1], Run):
            work.interruptions += 1
        work.commands.append(transfer)
        work.touched_bytes += transfer.size
        transfer.target.ticket = work.ticket

    def read(self, regions: Sequence[tuple[Block, int, int]], consume: Callable[[Any], T]) -> T:
        """Submit pending work, read `regions` back, and call `consume` on their bytes.

        Each region is (block, offset, size). `consume` gets all the regions concatenated.
        """
        total = sum(size for _, _, size in regions)
        staging, count = self._submit_readback([block for block, _, _ in regions], regions, total)
        assert staging is not None
        if count:
            self._check(count)
        result = self.queue.use_mapped(staging, total, consume)
        self.pool.release(staging)
        return result

    def submit_for_mapping(self, blocks: Sequence[Block]) -> None:
        """Submit pending work, so that the caller can map `blocks` and read them without a copy."""
        _, count = self._submit_readback(blocks, (), 0)
        if count:
            self._check(count)

    @_locked
    def _submit_readback(
        self, blocks: Sequence[Block], regions: Sequence[tuple[Block, int, int]], total: int
    ) -> tuple[Block | None, _Count | None]:
        for block in blocks:
            self._require_usable(block)
        staging, start, copies = None, 0, []
        for block, offset, size in regions:
            staging = staging or self._acquire(self.pool.size_class(total), DOWNLOAD)
            copies.append(Transfer(block, offset, staging, start, size))
            start += size
        if counter := self._counter:
            tally = self._acquire(self.pool.size_class(4), DOWNLOAD)
            copies.append(Transfer(counter.block, 0, tally, 0, 4))
        if copies or self._work.commands:
            self._submit(copies)
        counts.readbacks += 1
        if counter is None:
            return staging, None
        return staging, _Count(counter, tally, counter.submitted, [*counter.unchecked])

    def _check(self, count: _Count) -> None:
        found = self.queue.use_mapped(count.staging, 4, partial(int.from_bytes, byteorder="little"))
        self.pool.release(count.staging)
        self._settle(count, found == count.expected % 2**32)

    @_locked
    def _settle(self, count: _Count, is_right: bool) -> None:
        """Handle the result of reading back the pass counter.

        If the count is right, mark its submits as confirmed. Otherwise, mark every unconfirmed
        submit as failed, start a new counter, and raise.
        """
        counter = count.counter
        if is_right:
            counter.unchecked.difference_update(count.tickets)
            return
        # Another thread's readback may have found the same loss first.
        if counter is self._counter:
            # We cannot tell which submit was dropped, or what was computed from its results, so
            # every unconfirmed submit is marked as failed.
            self._flush()
            for ticket in counter.unchecked:
                ticket.error = DROPPED
            self.queue.forget_uniforms()
            self.count_passes()
        raise DeviceError(DROPPED)

    @_locked
    def share(self, block: Block) -> None:
        """Mark the block as shared with other wgpu code, and submit the work that is pending."""
        block.shared = True
        self._require_usable(block)
        self._flush()

    @_locked
    def flush(self) -> None:
        self._flush()

    def synchronize(self) -> None:
        self.flush()
        self.queue.wait()
        self.health.check()

    @_locked
    def collect(self) -> None:
        self._collect()

    def empty_cache(self) -> None:
        self._drop_pooled()
        self.queue.wait()

    @_locked
    def _drop_pooled(self) -> None:
        if batching.streams is None:
            self._flush()
        self._collect(keep=0)

    @contextmanager
    def encoding_with(self, encoder: Encoder) -> Iterator[None]:
        """Encode the work recorded inside the block with `encoder`, such as the profiler's."""
        usual = self.queue.encoder
        try:
            self._switch_to(encoder)
            yield
            self.flush()
        finally:
            self.queue.encoder = usual
            # The usual encoder missed any buffers that were dropped meanwhile, so make the next
            # collection purge its bind groups.
            self.pool.has_dropped = True

    @_locked
    def _switch_to(self, encoder: Encoder) -> None:
        self._flush()
        self.queue.encoder = encoder

    def _require_usable(self, block: Block) -> None:
        if block.ticket.error:
            raise DeviceError(block.ticket.error)
        if block.shared:
            self.queue.require_intact(block)

    def _collect(self, keep: int | None = None) -> None:
        """Return released blocks to the pool. If `keep` is given, trim it to that many bytes."""
        self.pool.collect()
        if keep is not None:
            self.pool.trim(keep)
        if self.pool.has_dropped:
            self.queue.encoder.forget_dropped()
            # Encoding the pending work may cache new bind groups for a dropped block, so purge
            # again after the next submit.
            self.pool.has_dropped = bool(self._work.commands)

    def _acquire(self, size: int, usage: int) -> Block:
        """Take a block from the pool. If memory is full, free what we can and try once more."""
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
        """Return the pending work to append to, after a flush if it is full.

        Flushing before an op is recorded, not after, lets the last op share a submit with the
        readback that follows it.
        """
        work = self._work
        carried = len(work.params) + len(work.inline)
        if batching.streams is not None:
            batching.streams.add(self)
            if (
                work.dispatches >= MAX_BATCH_DISPATCHES
                or carried >= MAX_BATCH_BYTES
                or self.queue.encoder.passes_in(work) >= MAX_PASSES
            ):
                self._flush()
        elif (
            work.dispatches >= FLUSH_COMMANDS
            or len(work.commands) >= FLUSH_COMMANDS
            or work.touched_bytes >= FLUSH_BYTES
            or work.cost + cost > MAX_SUBMIT_COST
            # Keep parameters and inline uploads within one of the queue's staging buffers. A flush
            # then allocates nothing, and works even when memory is full.
            or carried > RING_BYTES - INLINE_BYTES
        ):
            self._flush()
        return self._work

    def _flush(self) -> None:
        if self._work.commands:
            self._submit()

    def _submit(self, readback: Sequence[Transfer] = ()) -> None:
        """Submit the pending work, followed by the copies in `readback`.

        If an interrupt or a lack of memory stops this before the submit, the work stays pending. If
        wgpu rejects the work, it is discarded, and reading its results raises.
        """
        work, fresh, counter = self._work, Work(), self._counter
        try:
            command_buffer, passes = self._encode(work, readback)
        except (wgpu.GPUError, DeviceError) as error:
            work.ticket.error = (
                "This tensor has no valid contents, because the work that computes it was refused. "
                f"Fix the cause, and compute it again. The cause: {error}"
            )
            self._work = fresh
            self.health.examine(error)
            raise DeviceError(
                "The pending GPU work was refused, so its results must be computed again. "
                f"The cause: {error}"
            ) from error
        if counter:
            counter.unchecked.add(work.ticket)
        receipts: list[int] = []
        try:
            self.queue.encoder.submit(command_buffer, receipts)
        finally:
            # Python raises a KeyboardInterrupt only at a call or a loop. The only call here comes
            # last, so an interrupt cannot separate these updates.
            if receipts:
                self._work = fresh
                if counter is not None:
                    counter.submitted += passes
                counts.submits += 1
                counts.dispatches += work.dispatches
                self.queue.note_submitted(work)
        for block in work.staging:
            self.pool.release(block)
        if self.pool.has_dropped:
            self._collect()

    def _encode(self, work: Work, readback: Sequence[Transfer]) -> tuple[Any, int]:
        try:
            return self.queue.encode(work, readback, self._counter)
        except OutOfMemoryError:
            pass
        self._free_memory()
        return self.queue.encode(work, readback, self._counter)
