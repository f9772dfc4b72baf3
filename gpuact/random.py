"""Random tensors, computed on the device. The same seed gives the same bits on every adapter.

The functions here are the methods of a default `Generator`. A compiled function that calls them
draws new numbers at each call, and they are the same numbers that it would draw eagerly.

>>> ga.random.seed(7)
>>> ga.random.normal(size=(2, 3)).shape
(2, 3)
"""

from gpuact._api.random import Generator, reseed
from gpuact._api.signature import public

__all__ = ["Generator", "categorical", "default_rng", "integers", "normal", "seed", "uniform"]

_default = Generator()

uniform = _default.uniform
normal = _default.normal
integers = _default.integers
categorical = _default.categorical


@public
def seed(seed: int | None = None) -> None:
    """Restarts the default generator, so that it gives the same numbers as `default_rng(seed)`.

    This also affects functions that are already compiled.
    """
    reseed(_default, seed)


@public
def default_rng(seed: int | Generator | None = None) -> Generator:
    """Returns a new `Generator`, with its own state.

    With no seed, the operating system supplies one. If `seed` is a generator, it is returned as is.

    >>> rng = ga.random.default_rng(0)
    >>> rng.integers(10, size=4).shape
    (4,)
    """
    return seed if isinstance(seed, Generator) else Generator(seed)
