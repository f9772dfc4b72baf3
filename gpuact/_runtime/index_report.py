"""How a kernel tells the host of an index out of range, as it cannot raise an error itself.

Each device has one report: the index, and the size of its axis, which is 0 while all is well. A
readback takes the report along whenever work that might have filled it has been recorded.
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
        self._version_read = 0

    @staticmethod
    def of(device: Device) -> IndexReport:
        if not device._index_reports:
            # If two threads get here at once, both use the first one's.
            device._index_reports.append(IndexReport(device))
        return device._index_reports[0]

    def download_with(self, tensors: Sequence[tuple[Storage, View]]) -> list[Array]:
        storage = self.handle[0]
        assert storage.block is not None
        version = storage.version
        if version == self._version_read:
            return download(tensors)
        if storage.block.ticket.error:
            # The work that wrote it was refused, and its own tensors say so.
            self._clear()
        *arrays, (index, size) = download([*tensors, self.handle])
        self._version_read = version
        if size:
            self._clear()
            raise out_of_range(
                int(index),
                int(size),
                " It was in an index tensor of an earlier call, which skipped that element.",
            )
        return arrays

    def _clear(self) -> None:
        storage = self.handle[0]
        assert storage.block is not None
        storage.device._stream.write_inline(storage.block, 0, _ALL_WELL.tobytes())


def download_checked(device: Device, tensors: Sequence[tuple[Storage, View]]) -> list[Array]:
    """`download`, which raises if an index has been out of range since the last readback."""
    reports = device._index_reports
    return reports[0].download_with(tensors) if reports else download(tensors)
