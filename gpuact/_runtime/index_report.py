"""Reports out-of-range indices from kernels to the host, because a kernel cannot raise.

Each device has one report: a buffer that holds the bad index and the size of its axis. A size of 0
means that there was no error. If a kernel that may write the report has been recorded since the
last readback, the next readback downloads the report too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpuact._core.dtypes import INT64, Array
from gpuact._core.errors import out_of_range
from gpuact._core.view import View
from gpuact._runtime.storage import Storage, download, upload

if TYPE_CHECKING:
    from gpuact._runtime.device import Device

_ALL_WELL = np.zeros(2, INT64)


class IndexReport:
    def __init__(self, device: Device) -> None:
        self.handle = (upload(_ALL_WELL, INT64, device), View.row_major(_ALL_WELL.shape))
        # The storage's `version` at the last download. It differs once a kernel that may write the
        # report has been recorded.
        self._version_read = 0

    @staticmethod
    def of(device: Device) -> IndexReport:
        if not device._index_reports:
            # If two threads get here at once, both append a report, and both use the first.
            device._index_reports.append(IndexReport(device))
        return device._index_reports[0]

    def download_with(self, tensors: Sequence[tuple[Storage, View]]) -> list[Array]:
        """Download `tensors`, and raise if the report holds an out-of-range index."""
        storage = self.handle[0]
        assert storage.block is not None
        version = storage.version
        if version == self._version_read:
            return download(tensors)
        if storage.block.ticket.error:
            # The submit that was to write the report failed. That submit's output tensors raise the
            # error, so the report only needs a reset.
            self._clear()
        *arrays, (index, size) = download([*tensors, self.handle])
        self._version_read = version
        if size:
            self._clear()
            raise out_of_range(
                int(index),
                int(size),
                " The index came from an index tensor passed to an earlier call, which skipped it."
                " Such an error can only be raised at the next readback.",
            )
        return arrays

    def _clear(self) -> None:
        storage = self.handle[0]
        assert storage.block is not None
        storage.device._stream.write_inline(storage.block, 0, _ALL_WELL.tobytes())


def download_checked(device: Device, tensors: Sequence[tuple[Storage, View]]) -> list[Array]:
    """Like `download`, but raises if an index was out of range since the last readback."""
    reports = device._index_reports
    return reports[0].download_with(tensors) if reports else download(tensors)
