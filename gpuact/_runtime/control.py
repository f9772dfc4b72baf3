"""The public functions that batch work, wait for it and count it, on all open devices."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gpuact._runtime.device import open_streams
from gpuact._runtime.stats import Stats, counts
from gpuact._runtime.stream import Stream, batching


@contextmanager
def batch() -> Iterator[None]:
    """Submits the work that this thread records inside the block as one command buffer.

    The submit happens when the outermost `batch()` ends. A readback from any thread submits the
    work recorded so far, and so splits the batch.
    """
    if batching.streams is not None:
        yield
        return
    used: set[Stream] = set()
    batching.streams = used
    try:
        yield
    finally:
        batching.streams = None
        with ExitStack() as flushes:
            for stream in used:
                flushes.callback(stream.flush)


def synchronize() -> None:
    """Submits all recorded work, and waits until it is done."""
    for stream in open_streams():
        stream.synchronize()


def empty_cache() -> None:
    """Frees the unused buffers in the pool. Live tensors keep their buffers."""
    for stream in open_streams():
        stream.empty_cache()


def stats() -> Stats:
    """Returns a snapshot of the counters, summed over all devices."""
    streams = open_streams()
    for stream in streams:
        stream.collect()
    return Stats(
        **vars(counts),
        bytes_in_use=sum(stream.pool.bytes_in_use for stream in streams),
        bytes_pooled=sum(stream.pool.bytes_pooled for stream in streams),
        bytes_peak=sum(stream.pool.bytes_peak for stream in streams),
    )
