"""Counter-based random numbers. Each is a function of a key and a counter, so there is no state."""

import math

from gpuact._core.dtypes import FLOAT32, INT64, DType
from gpuact._core.view import Shape
from gpuact._ops.elementwise import nextafter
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
from gpuact._ops.reduce import accumulate, arg_extreme, running_sum
from gpuact._ops.search import count_before
from gpuact._ops.statistics import detached


def random_bits(key: Value, draw: Operand, shape: Shape) -> Value:
    """64 bits for each element. For one int64 `key`, each number `draw` gives a fresh array."""
    first = multiply(draw, 2**32) if not isinstance(draw, int) else draw * 2**32
    counters = add(reshape(arange(math.prod(shape)), shape), first)
    return pointwise(Call("random_bits", "threefry"), (key, counters), INT64)


def uniform(key: Value, draw: Operand, shape: Shape) -> Value:
    """float32 numbers between 0 and 1, and never either."""
    return pointwise(Call("uniform", "unit_interval"), (random_bits(key, draw, shape),), FLOAT32)


def normal(key: Value, draw: Operand, shape: Shape) -> Value:
    """float32 numbers of mean 0 and variance 1."""
    return pointwise(Call("normal", "standard_normal"), (random_bits(key, draw, shape),), FLOAT32)


def key_of_draw(key: Value, number: Value) -> Value:
    """A fresh key for each int64 `number`."""
    return pointwise(Call("random_key", "threefry"), (key, number), INT64)


def uniform_between(key: Value, low: Value, high: Value, shape: Shape, dtype: DType) -> Value:
    """From `low` up to but never `high`, as `dtype` rounds those. An empty range gives `low`."""
    # The width may overflow where half of it does not.
    start, end = (multiply(cast(bound, FLOAT32), 0.5) for bound in (low, high))
    halves = add(start, multiply(subtract(end, start), uniform(key, 0, shape)))
    drawn, low, high = (cast(x, dtype) for x in (multiply(halves, 2), low, high))
    # Rounding may reach the end of the range.
    drawn = where(apply("less", drawn, high), drawn, nextafter(detached(high), -math.inf))
    return where(apply("less", drawn, low), low, drawn)


def integers_below(key: Value, count: Value, shape: Shape) -> Value:
    """`count` is read as unsigned, with 0 for 2⁶⁴. The result may wrap likewise."""
    operands = (random_bits(key, 0, shape), random_bits(key, 1, shape), count)
    return pointwise(Call("integers", "integer_below"), operands, INT64)


def choices(key: Value, logits: Value, shape: Shape) -> Value:
    """Indices along the last axis of `logits`, whose other axes broadcast to `shape`.

    The chances are those of the softmax, cut to whole multiples of 2⁻³² of the largest. So they
    add up exactly, and every adapter makes the same choices.
    """
    last, logits = logits.ndim - 1, cast(logits, FLOAT32)
    largest = accumulate("max", logits, (last,), keepdims=True)
    # An infinite logit would differ from itself by NaN.
    gaps = where(apply("equal", logits, largest), 0, subtract(logits, largest))
    sums = running_sum(pointwise(Call("weight", "whole_weight"), (gaps,), INT64), last)
    others = logits.shape[last] - 1
    drawn = integers_below(key, sums.select(last, others), shape)
    return count_before(sums.narrow(last, 0, others), drawn, inclusive=True)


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
