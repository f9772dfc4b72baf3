"""Random tensors, computed on the device, with the same bits on every adapter for one seed.

The functions are the methods of a default `Generator`. A compiled function that calls them gives
new numbers at each call, the same as it would give eagerly.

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
    """Restart the default generator as `default_rng(seed)`, for compiled functions too."""
    reseed(_default, seed)


@public
def default_rng(seed: int | Generator | None = None) -> Generator:
    """A generator of its own. With no seed, the system supplies one. A generator is given back.

    >>> rng = ga.random.default_rng(0)
    >>> rng.integers(10, size=4).shape
    (4,)
    """
    return seed if isinstance(seed, Generator) else Generator(seed)
