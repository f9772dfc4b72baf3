"""Counter-based random numbers. Each is a function of a key and a counter, so there is no state."""

import math

from gpuact._core.dtypes import FLOAT32, INT64
from gpuact._core.view import Shape
from gpuact._ops.node import Value, arange, reshape
from gpuact._ops.pointwise import Call, Operand, add, apply, multiply, pointwise, subtract
from gpuact._ops.reduce import arg_extreme


def random_bits(key: Value, draw: Operand, shape: Shape) -> Value:
    """64 bits for each element. For one int64 `key`, each number `draw` gives a fresh array."""
    first = multiply(draw, 2**32) if not isinstance(draw, int) else draw * 2**32
    counters = add(reshape(arange(math.prod(shape)), shape), first)
    return pointwise(Call("random_bits", "threefry"), (key, counters), INT64)


def uniform(key: Value, draw: Operand, shape: Shape) -> Value:
    """float32 numbers between 0 and 1, and never either."""
    return pointwise(Call("uniform", "unit_interval"), (random_bits(key, draw, shape),), FLOAT32)


def categorical(key: Value, draw: Operand, logits: Value) -> Value:
    """An index along the last axis, which is kept, with the chances that its softmax gives.

    This is the Gumbel-max trick: the largest logit wins, once each has had its own noise added.
    """
    waits = apply("negate", apply("log", uniform(key, draw, logits.shape)))
    return arg_extreme("max", subtract(logits, apply("log", waits)), logits.ndim - 1)
