"""Counter-based random numbers. Each is a function of a key and a counter, so there is no state."""

import math

from gpuact._core.dtypes import FLOAT32, INT64
from gpuact._core.view import Shape
from gpuact._ops.movement import take_along
from gpuact._ops.node import Value, arange, full, reshape
from gpuact._ops.normalize import softmax
from gpuact._ops.pointwise import (
    Call,
    Operand,
    add,
    apply,
    cast,
    multiply,
    pointwise,
    subtract,
    where,
)
from gpuact._ops.reduce import arg_extreme, running_sum


def random_bits(key: Value, draw: Operand, shape: Shape) -> Value:
    """64 bits for each element. For one int64 `key`, each number `draw` gives a fresh array."""
    first = multiply(draw, 2**32) if not isinstance(draw, int) else draw * 2**32
    counters = add(reshape(arange(math.prod(shape)), shape), first)
    return pointwise(Call("random_bits", "threefry"), (key, counters), INT64)


def uniform(key: Value, draw: Operand, shape: Shape) -> Value:
    """float32 numbers between 0 and 1, and never either."""
    return _unit_interval(random_bits(key, draw, shape))


def _unit_interval(bits: Value) -> Value:
    """From the low 32 bits."""
    return pointwise(Call("uniform", "unit_interval"), (bits,), FLOAT32)


def normal(key: Value, draw: Operand, shape: Shape) -> Value:
    """Of mean 0 and variance 1, by the Box-Muller transform of each half of an element's bits."""
    bits = random_bits(key, draw, shape)
    first, second = (_unit_interval(half) for half in (bits, apply("divide", bits, 2**32)))
    radius = apply("sqrt", multiply(apply("log", first), -2))
    return multiply(radius, apply("cos", multiply(second, 2 * math.pi)))


def multinomial(key: Value, draw: Operand, logits: Value, count: int) -> Value:
    """`count` indices for each row, by bisecting the running sum of its softmax."""
    rows, classes = logits.shape
    sums = running_sum(softmax(cast(logits, FLOAT32), 1, log=False), 1)
    wanted = multiply(uniform(key, draw, (rows, count)), sums.narrow(1, classes - 1, 1))
    found = full((rows, count), 0, INT64)
    for bit in reversed(range((classes - 1).bit_length())):
        # A probe past the end gives NaN, which is below nothing.
        probe = add(found, 2**bit - 1)
        found = where(apply("less", take_along(sums, probe, 1), wanted), add(probe, 1), found)
    return found


def categorical(key: Value, draw: Operand, logits: Value) -> Value:
    """An index along the last axis, which is kept, with the chances that its softmax gives.

    This is the Gumbel-max trick: the largest logit wins, once each has had its own noise added.
    """
    waits = apply("negate", apply("log", uniform(key, draw, logits.shape)))
    return arg_extreme("max", subtract(logits, apply("log", waits)), logits.ndim - 1)
