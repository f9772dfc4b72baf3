"""Uploads the inputs ("feeds") of one run, runs it, and downloads its results.

If the device shares the host's memory, kernels read and write buffers that the host maps directly,
which halves the number of copies. These buffers are private to the call, so no other thread can
submit work on them while they are mapped.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from gpuact._core.dtypes import DType, from_stored, stored_bytes
from gpuact._core.launch import round_up
from gpuact._core.view import View
from gpuact._runtime.device import Device
from gpuact._runtime.index_report import download_checked
from gpuact._runtime.pool import FEED, RESULT
from gpuact._runtime.storage import Storage, allocate, convert_into, download, upload
from gpuact._runtime.stream import INLINE_BYTES

# With more feeds than this, the small ones are not mapped directly. With more results than this,
# none is. Each needs its own map call, so one shared staging buffer is then faster.
MAX_MAPPED = 8


def round_trip(
    device: Device,
    feeds: Sequence[tuple[NDArray[Any], DType]],
    run: Callable[[list[Storage]], Sequence[tuple[Storage, View]]],
) -> list[NDArray[Any]]:
    """Upload `feeds`, call `run` on them, and return its results as NumPy arrays.

    `run` records the work and returns contiguous views. It must not keep a reference to the feeds
    or the results.
    """
    # Raise for any out-of-range index from an earlier call. The readback below does not check.
    if device._index_reports:
        download_checked(device, [])
    if not device._stream.capabilities.mappable:
        return download(run([upload(array, dtype, device) for array, dtype in feeds]))
    least = 0 if len(feeds) <= MAX_MAPPED else INLINE_BYTES
    fed = [
        (_write_in_place if array.nbytes > least else upload)(array, dtype, device)
        for array, dtype in feeds
    ]
    results = run(fed)
    arrays = _read(device, results)
    # No pending work uses these buffers any more, so the pool may reuse them.
    for storage in (*fed, *(storage for storage, _ in results)):
        if storage.block is not None:
            storage.block.unsettled = False
    return arrays


def _write_in_place(array: NDArray[Any], dtype: DType, device: Device) -> Storage:
    storage = allocate(array.shape, dtype, device, FEED)
    assert storage.block is not None
    size = round_up(stored_bytes(dtype, array.size), 4)
    device._stream.queue.use_mapped(storage.block, size, partial(convert_into, array, dtype))
    return storage


def _read(device: Device, results: Sequence[tuple[Storage, View]]) -> list[NDArray[Any]]:
    """Read the results back. When this returns, all of the run's work has been submitted."""
    stream = device._stream
    blocks = [x.block for x, _ in results if x.block is not None and x.block.usage == RESULT]
    if len(blocks) < len(results):
        arrays = download(results)
        # `download` submits nothing if all results are empty, so flush here.
        if not any(array.size for array in arrays):
            stream.flush()
        return arrays
    stream.submit_for_mapping(blocks)
    return [
        stream.queue.use_mapped(block, block.size, partial(_copy_out, storage.dtype, view))
        for block, (storage, view) in zip(blocks, results)
    ]


def _copy_out(dtype: DType, view: View, mapped: Any) -> NDArray[Any]:
    return from_stored(mapped, dtype, view.size, view.offset).reshape(view.shape).copy()
