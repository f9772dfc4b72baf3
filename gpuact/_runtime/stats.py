"""The counters behind `ga.stats()`, which the other modules of the runtime increment."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """Running totals of device activity, and current memory use.

    `bytes_in_use` is the memory held by tensors and scratch buffers, and `bytes_peak` is its
    highest value so far. `bytes_pooled` is the memory kept for reuse, including staging buffers.
    """

    pipelines_compiled: int = 0
    dispatches: int = 0
    submits: int = 0
    buffers_created: int = 0
    uploads: int = 0
    readbacks: int = 0
    bytes_in_use: int = 0
    bytes_pooled: int = 0
    bytes_peak: int = 0


@dataclass
class _Counts:
    """The live counters. All devices share them, so they do not fall when a device is dropped."""

    pipelines_compiled: int = 0
    dispatches: int = 0
    submits: int = 0
    buffers_created: int = 0
    uploads: int = 0
    readbacks: int = 0


counts = _Counts()
