"""Knows when a device may no longer be used, as using it then would abort or hang the process."""

import os
from functools import cache
from typing import Any

from gpuact._core.errors import DeviceError
from gpuact._core.lock import FORKED
from gpuact._runtime import fork, native

_LOST = (
    "The device was lost or destroyed, and its tensors with it. Make them, and any "
    "InferenceSession, again: ga.default_device() and ga.devices() now give a new device."
)


class Health:
    # A fork sets this on the class, for all devices at once.
    failure: str | None = None

    def __init__(self, device: Any) -> None:
        self._device = device

    @property
    def is_lost(self) -> bool:
        return self.failure is not None or native.is_destroyed(self._device)

    def check(self) -> None:
        if self.failure is not None or native.is_destroyed(self._device):
            raise DeviceError(self.failure or _LOST)

    def examine(self, error: Exception) -> None:
        """Raise if the reason for wgpu's `error` is that the device is gone."""
        # wgpu-py only logs a loss, and has no error class for it.
        if str(error).rstrip().endswith("device is lost"):
            self.failure = _LOST
        self.check()


def refuse_forks() -> None:
    """Call before touching a driver. It raises in a child, and makes later children raise."""
    if Health.failure:
        raise DeviceError(Health.failure)
    _watch_for_forks()


@cache
def _watch_for_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=fork.count_threads, after_in_child=_after_fork)


def _after_fork() -> None:
    Health.failure = FORKED
    native.disarm_finalizers()
    fork.stand_in_for_threads()
