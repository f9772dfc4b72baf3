"""The sampling settings, and the small program that picks the next token on the device."""

import numbers
import secrets
from typing import Any, NamedTuple

from gpuact._core.cache import BoundedCache
from gpuact._core.dtypes import INT64
from gpuact._core.errors import ParameterError
from gpuact._core.numbers import Variable
from gpuact._engine.program import Handle, Program, input_node
from gpuact._ops.indexing import as_int
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.sampling import most_likely, sample
from gpuact._runtime.device import Device

_MAX_PROGRAMS = 16
# Much smaller numbers underflow in float32. So a lower temperature is treated as 0, and a lower
# top_p is raised to this. Either way the likeliest token is picked, as it would have been.
_TINY = 1e-30


class Sampling(NamedTuple):
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: int

    @staticmethod
    def checked(temperature: Any, top_k: Any, top_p: Any, seed: Any) -> "Sampling":
        if not (isinstance(temperature, numbers.Real) and 0 <= float(temperature) < 1e30):
            raise ParameterError(f"generate: temperature must be 0 or more, not {temperature!r}.")
        if top_k is not None and as_int("generate", "top_k", top_k) < 1:
            raise ParameterError(f"generate: top_k must be 1 or more, or None, not {top_k}.")
        if top_p is not None and not (isinstance(top_p, numbers.Real) and 0 < float(top_p) <= 1):
            raise ParameterError(f"generate: top_p must be above 0 and at most 1, not {top_p!r}.")
        bits = secrets.randbits(64) if seed is None else as_int("generate", "seed", seed)
        return Sampling(
            float(temperature) if float(temperature) >= _TINY else 0.0,
            top_k and int(top_k),
            None if top_p is None or top_p == 1 else max(float(top_p), _TINY),
            (bits + 2**63) % 2**64 - 2**63,
        )


class Sampler:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._programs: BoundedCache[Program] = BoundedCache(_MAX_PROGRAMS)

    def pick(self, logits: Handle, sampling: Sampling, position: int) -> Handle:
        """Picks the next token from `logits`, and leaves its id on the device.

        The random number depends only on the seed and `position`. So a reply is the same whether or
        not its prefix was already cached.
        """
        storage, view = logits
        temperature, top_k, top_p, seed = sampling
        form = (top_k, top_p is not None) if temperature else None

        def plan() -> Program:
            x = reshape(Value(input_node(storage.layout), view), (view.size,))
            return Program(self._device, [x.node], [_sampled(x, *form) if form else most_likely(x)])

        program = self._programs.get_or_make((storage.layout, view, form), plan)
        return program.run(self._device, [storage], (temperature, top_p or 1, seed, position))[0]


def _sampled(logits: Value, top_k: int | None, has_top_p: bool) -> Value:
    """Builds the sampling graph. Variables 0 to 3 are the four numbers that `pick` passes."""
    temperature, top_p = Variable(0, float), Variable(1, float)
    seed, position = (full((), Variable(n, int), INT64) for n in (2, 3))
    return sample(logits, temperature, top_k, top_p if has_top_p else None, seed, position)
