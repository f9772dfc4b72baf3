"""Counter-based random numbers (Threefry). Each depends only on a key and a counter."""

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
    """Returns 64 random bits per element.

    `key` is an int64. `draw` numbers the calls that share a key, so that each gets different bits.
    """
    first = multiply(draw, 2**32) if not isinstance(draw, int) else draw * 2**32
    counters = add(reshape(arange(math.prod(shape)), shape), first)
    return pointwise(Call("random_bits", "threefry"), (key, counters), INT64)


def uniform(key: Value, draw: Operand, shape: Shape) -> Value:
    """Returns uniform float32 numbers strictly between 0 and 1."""
    return pointwise(Call("uniform", "unit_interval"), (random_bits(key, draw, shape),), FLOAT32)


def normal(key: Value, draw: Operand, shape: Shape) -> Value:
    """Returns normally distributed float32 numbers, with mean 0 and variance 1."""
    return pointwise(Call("normal", "standard_normal"), (random_bits(key, draw, shape),), FLOAT32)


def key_of_draw(key: Value, number: Value) -> Value:
    """Derives a new key from `key` and the int64 `number`."""
    return pointwise(Call("random_key", "threefry"), (key, number), INT64)


def uniform_between(key: Value, low: Value, high: Value, shape: Shape, dtype: DType) -> Value:
    """Returns uniform numbers in [low, high). An empty range gives `low`.

    The results stay within the bounds even after both are rounded to `dtype`.
    """
    # Work with half of each bound, because high − low could overflow.
    start, end = (multiply(cast(bound, FLOAT32), 0.5) for bound in (low, high))
    halves = add(start, multiply(subtract(end, start), uniform(key, 0, shape)))
    drawn, low, high = (cast(x, dtype) for x in (multiply(halves, 2), low, high))
    # Rounding may give `high` itself, which is then replaced by the float just below it.
    drawn = where(apply("less", drawn, high), drawn, nextafter(detached(high), -math.inf))
    return where(apply("less", drawn, low), low, drawn)


def integers_below(key: Value, count: Value, shape: Shape) -> Value:
    """Returns uniform random integers in [0, count), as int64.

    `count` is read as unsigned, and 0 stands for 2⁶⁴. Results of 2⁶³ or more wrap to negative.
    """
    operands = (random_bits(key, 0, shape), random_bits(key, 1, shape), count)
    return pointwise(Call("integers", "integer_below"), operands, INT64)


def choices(key: Value, logits: Value, shape: Shape) -> Value:
    """Samples indices along the last axis of `logits`, whose other axes broadcast to `shape`.

    The probabilities are softmax(logits), each rounded down to a multiple of 2⁻³² times the
    largest. That makes them integer weights, whose sums are exact, so every adapter draws the same
    indices.
    """
    last, logits = logits.ndim - 1, cast(logits, FLOAT32)
    largest = accumulate("max", logits, (last,), keepdims=True)
    # If the largest logit is infinite, subtracting it from itself would give NaN instead of 0.
    gaps = where(apply("equal", logits, largest), 0, subtract(logits, largest))
    sums = running_sum(pointwise(Call("weight", "whole_weight"), (gaps,), INT64), last)
    others = logits.shape[last] - 1
    drawn = integers_below(key, sums.select(last, others), shape)
    return count_before(sums.narrow(last, 0, others), drawn, inclusive=True)


def multinomial(key: Value, draw: Operand, logits: Value, count: int) -> Value:
    """Samples `count` indices per row, by binary search in the cumulative sum of its softmax."""
    rows, classes = logits.shape
    sums = running_sum(softmax(cast(logits, FLOAT32), 1, log=False), 1)
    wanted = multiply(uniform(key, draw, (rows, count)), sums.narrow(1, classes - 1, 1))
    found = full((rows, count), 0, INT64)
    for bit in reversed(range((classes - 1).bit_length())):
        # A probe past the end reads NaN, so the comparison is false and `found` stays in range.
        probe = add(found, 2**bit - 1)
        found = where(apply("less", take_along(sums, probe, 1), wanted), add(probe, 1), found)
    return found


def categorical(key: Value, draw: Operand, logits: Value) -> Value:
    """Samples one index from softmax(logits) along the last axis, which is kept with size 1.

    This is the Gumbel-max trick: add independent Gumbel noise to each logit, and take the argmax.
    """
    waits = apply("negate", apply("log", uniform(key, draw, logits.shape)))
    return arg_extreme("max", subtract(logits, apply("log", waits)), logits.ndim - 1)
