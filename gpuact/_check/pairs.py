"""The inputs that `gpuact check` samples for functions of two operands. The seed is fixed."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpuact._core.dtypes import Array

Pairs: TypeAlias = tuple[Array, Array]
Sampler: TypeAlias = Callable[[np.random.Generator, int], Pairs]


def float32_pairs(count: int, hard: Sampler | None) -> Pairs:
    """Returns `count` pairs of operands. If the sampler `hard` is given, it draws half of them."""
    random = np.random.default_rng(0)
    samplers = [_anywhere, _ordinary, _alike, _extreme, *([hard] * 4 if hard else [])]
    with np.errstate(all="ignore"):
        drawn = [np.array(draw(random, count // len(samplers)), np.float32) for draw in samplers]
    a, b = np.concatenate(drawn, axis=1)
    return a, b


def _between(random: np.random.Generator, count: int, low: int, high: int) -> Array:
    """Draws floats of either sign, with magnitudes from 2^low to 2^high.

    They are spread evenly over their bit patterns. A `low` of -127 includes the subnormals.
    """
    sizes = random.integers((low + 127) << 23, (high + 127) << 23, count, np.uint32)
    bits: Array = sizes | random.integers(0, 2, count, np.uint32) << 31
    return bits.view(np.float32)


def _nudged(random: np.random.Generator, x: Array) -> Array:
    """Rounds `x` to float32, and moves each element at random by up to 8 ULP."""
    bits: Array = x.astype(np.float32).view(np.int32) + random.integers(-8, 9, x.size, np.int32)
    return bits.view(np.float32)


def _anywhere(random: np.random.Generator, count: int) -> Pairs:
    return _between(random, count, -127, 128), _between(random, count, -127, 128)


def _ordinary(random: np.random.Generator, count: int) -> Pairs:
    return _between(random, count, -8, 7), _between(random, count, -8, 7)


def _alike(random: np.random.Generator, count: int) -> Pairs:
    a = _between(random, count, -127, 128)
    return a, a * _between(random, count, -3, 3)


def _extreme(random: np.random.Generator, count: int) -> Pairs:
    """Draws pairs in which both numbers are tiny, or both are near the largest float32."""
    is_small = random.random(count) < 0.75
    a, b = (
        np.where(is_small, _between(random, count, -127, -112), _between(random, count, 124, 128))
        for _ in range(2)
    )
    return a, b


def near_multiples(random: np.random.Generator, count: int) -> Pairs:
    """Draws pairs for which a / b is a whole number, or very close to one."""
    b = _between(random, count, -127, 104)
    return _nudged(random, b * np.round(_between(random, count, 0, 28))), b


def powers_in_range(random: np.random.Generator, count: int) -> Pairs:
    """Draws pairs for which a^b is spread over the whole range of float32.

    The bases have every magnitude, and many are near 1. A quarter of the pairs have a whole
    exponent, and their base may be negative.
    """
    kind = random.integers(0, 4, count)
    bases = [(-127, 128), (-1, 1), (-8, 7)]
    near_one = 1 + _between(random, count, -23, -2)
    a = np.choose(kind, [*(_between(random, count, *sizes) for sizes in bases), near_one])
    b = random.uniform(-130, 130, count) / np.log2(np.abs(a), dtype=np.float64)
    return np.where(kind == 2, a, np.abs(a)), np.where(kind == 2, np.round(b), b)


def comparable_terms(random: np.random.Generator, count: int) -> Pairs:
    """Draws hard pairs for log(e^a + e^b), which is about a + e^b if a and e^b are small.

    In these pairs, e^b has about the magnitude of a, so both affect the result, and may cancel.
    """
    b = -np.abs(_between(random, count, -2, 7))
    cancelling = _nudged(random, np.log1p(-np.exp(b, dtype=np.float64)))
    comparable = np.exp(b, dtype=np.float64) * _between(random, count, -6, 3)
    return np.where(random.random(count) < 0.25, cancelling, comparable), b
