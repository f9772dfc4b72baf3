"""Counters, each raised at the place where wgpu is called."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """Counts so far, and bytes now.

    `bytes_in_use` is what tensors and scratch hold, and `bytes_peak` the most that it has been.
    `bytes_pooled` is what waits for reuse, the buffers that stage transfers included.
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
    """Over all devices, so that they do not fall when one is dropped."""

    pipelines_compiled: int = 0
    dispatches: int = 0
    submits: int = 0
    buffers_created: int = 0
    uploads: int = 0
    readbacks: int = 0


counts = _Counts()
