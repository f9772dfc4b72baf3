"""Picks a language model's next token from its logits."""

import math

from gpuact._core.dtypes import FLOAT32
from gpuact._ops.movement import take
from gpuact._ops.node import Value
from gpuact._ops.normalize import softmax
from gpuact._ops.pointwise import Operand, apply, cast, divide, subtract, where
from gpuact._ops.random import categorical
from gpuact._ops.reduce import accumulate, arg_extreme, running_sum
from gpuact._ops.sort import top_k


def most_likely(logits: Value) -> Value:
    return arg_extreme("max", logits, 0)


def sample(
    logits: Value, temperature: Operand, k: int | None, p: Operand | None, key: Value, draw: Value
) -> Value:
    """Samples one index from a vector of logits, with top-k and top-p (nucleus) filtering.

    Top-k keeps the `k` most likely tokens. Of those, top-p keeps the fewest whose probabilities add
    up to at least `p`. None turns a filter off.
    """
    logits = cast(logits, FLOAT32)
    if k is None and p is None:
        return categorical(key, draw, _cooled(logits, accumulate("max", logits, (0,)), temperature))
    best, indices = top_k(logits, min(k or logits.size, logits.size))
    scores = _cooled(best, best.select(0, 0), temperature)
    if p is not None:
        chances = softmax(scores, 0, False)
        likelier = subtract(running_sum(chances, 0), chances)
        scores = where(apply("less", likelier, p), scores, -math.inf)
    return take(indices, categorical(key, draw, scores), 0)


def _cooled(logits: Value, largest: Value, temperature: Operand) -> Value:
    """Returns (logits − largest) / temperature.

    Subtracting first means that a tiny temperature cannot make a logit overflow to +inf.
    """
    return divide(subtract(logits, largest), temperature)
