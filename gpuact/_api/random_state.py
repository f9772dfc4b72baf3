"""The state of a random generator: its key, and the number of draws so far.

The state is a tensor on the device. A compiled function can therefore advance it, and draws new
numbers at each call.
"""

import hashlib
import secrets
import weakref

import numpy as np

from gpuact._api.compile import compile
from gpuact._api.tensor import Tensor, call, tensor
from gpuact._api.trace import active, tracing
from gpuact._api.upload import resolve_device
from gpuact._core.dtypes import INT64
from gpuact._core.errors import ParameterError
from gpuact._ops.indexing import as_int
from gpuact._ops.node import Value, arange
from gpuact._ops.pointwise import add
from gpuact._ops.random import key_of_draw
from gpuact._runtime.device import Device


def key_for(label: str, seed: int | None) -> int:
    """Converts a seed to an int64 key. A seed longer than 64 bits is hashed first."""
    bits = secrets.randbits(64) if seed is None else as_int(label, "seed", seed)
    if bits < 0:
        raise ParameterError(f"{label}: seed must be 0 or more, or None, not {seed}.")
    if bits >= 2**64:
        bits = int.from_bytes(hashlib.sha256(f"{bits:x}".encode()).digest()[:8], "little")
    return (bits + 2**63) % 2**64 - 2**63


def _current_key(state: Value) -> Value:
    return key_of_draw(state.select(0, 0), state.select(0, 1))


def _advanced(state: Value) -> Value:
    # Adding (0, 1) keeps the key, and increments the count of draws.
    return add(state, arange(2))


@compile
def _take_key(state: Tensor) -> Tensor:
    """Returns the key for the next draw, and adds one to the count of draws.

    Both happen in one compiled program, so two threads can never get the same key.
    """
    key = call(_current_key, (state,))
    call(_advanced, (state,), out=state)
    return key


class RandomState:
    """Holds one tensor of (key, draws so far) for each device. They all start out equal."""

    def __init__(self, key: int, draws: int = 0, is_seeded: bool = True) -> None:
        self._start = np.array([key, draws], INT64)
        self._tensors: dict[Device, Tensor] = {}
        # The trace, if any, in which this generator was made with a seed. A function that makes a
        # seeded generator draws the same numbers at each eager call. Its compiled version must too.
        self._maker = weakref.ref(active.trace) if active.trace and is_seeded else None

    def take_key(self, device: Device) -> Tensor:
        """Returns a 0-d key for one draw. Each call on a device returns a different key."""
        return _take_key(self._on(device))

    def _on(self, device: Device) -> Tensor:
        if device not in self._tensors:
            # Unless the generator was made in this trace, make the tensor outside it. A compiled
            # function then treats the tensor as a weight, whose contents last between calls.
            is_local = self._maker is not None and self._maker() is active.trace
            with tracing(active.trace if is_local else None):
                self._tensors.setdefault(device, tensor(self._start, device=device))
        return self._tensors[device]

    def _live(self) -> list[Tensor]:
        for device in [device for device in list(self._tensors) if device._is_lost]:
            self._tensors.pop(device, None)
        return list(self._tensors.values())

    def restart(self, key: int) -> None:
        """Resets the state on every device to `key` and zero draws.

        The tensors are overwritten, not replaced, because compiled functions refer to them. Inside
        a trace, the write on the trace's device is recorded, and so is repeated at each call.
        """
        self._start, trace = np.array([key, 0], INT64), active.trace
        traced = self._on(resolve_device("seed", None)) if trace else None
        for state in self._live():
            with tracing(trace if state is traced else None):
                state[...] = self._start

    def position(self) -> tuple[int, int]:
        """Returns the key, and the highest count of draws on any device. Waits for the devices."""
        states = [state.numpy() for state in self._live()] or [self._start]
        key, draws = max(states, key=lambda state: int(state[1]))
        return int(key), int(draws)
