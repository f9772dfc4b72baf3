"""Detects that a device is lost, destroyed or inherited through a fork.

Using such a device would abort or hang the process, so callers check here first and get an
exception instead.
"""

import os
from functools import cache
from typing import Any

from gpuact._core.errors import DeviceError
from gpuact._core.lock import FORKED
from gpuact._runtime import fork, native, shutdown

_LOST = (
    "The device was lost or destroyed, and its tensors are gone. Create the tensors and any "
    "InferenceSession again: ga.default_device() and ga.devices() now return a new device."
)


class Health:
    # The message to raise, once the device is unusable. A fork sets it on the class, which marks
    # all devices at once.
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
        """Raise a DeviceError if wgpu's `error` was caused by a lost or destroyed device."""
        # wgpu-py has no exception class for a lost device, so we match the message.
        if str(error).rstrip().endswith("device is lost"):
            self.failure = _LOST
        self.check()


def refuse_forks() -> None:
    """Raise if this process was forked from one that had used a driver.

    Call this before touching a driver. It also installs the hook that marks later children.
    """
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
    shutdown.forget_threads()
    fork.stand_in_for_threads()
