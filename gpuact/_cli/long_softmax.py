"""The softmax of rows that are too long to be on the device at once.

The rows run down axis 0 of a series of tiles. One pass reduces the tiles to their `Totals`, and a
second pass turns each tile into its result. The arithmetic is that of wgsl/kernels/softmax.wgsl,
so NaN and infinities give the same results here as there.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

import gpuact as ga

# For each row: its maximum, how many values equal the maximum, and the sum of exp(x - maximum)
# over the other values. Each of the maxima would add exactly 1 to that sum. Counting them
# separately keeps a tiny sum from being rounded away, and log_softmax needs that precision.
Totals: TypeAlias = tuple[ga.Tensor, ga.Tensor, ga.Tensor]

_LOWEST = float(np.finfo(np.float32).min)


def totals_of(tile: ga.Tensor) -> Totals:
    x = tile.astype("float32")
    # Keep the maximum finite even if a row has only -inf here, because -inf - -inf would be NaN.
    largest = ga.maximum(x.max(axis=0), _LOWEST)
    shifted = x - largest
    is_largest = shifted == 0
    others = ga.where(is_largest, 0.0, ga.exp(shifted))
    return largest, is_largest.astype("float32").sum(axis=0), others.sum(axis=0)


def merged(first: Totals, second: Totals) -> Totals:
    """The totals of two parts of the same rows, taken together."""
    largest = ga.maximum(first[0], second[0])

    def rescaled(own_largest: ga.Tensor, count: ga.Tensor, others: ga.Tensor) -> list[ga.Tensor]:
        has_largest = own_largest == largest
        scaled = (count + others) * ga.exp(own_largest - largest)
        return [ga.where(has_largest, count, 0.0), ga.where(has_largest, others, scaled)]

    count, others = (a + b for a, b in zip(rescaled(*first), rescaled(*second)))
    return largest, count, others


class PairwiseMerger:
    """Merges a series of totals as a balanced tree, so that rounding errors grow as log(n)."""

    def __init__(self, merge: Callable[[Totals, Totals], Totals]) -> None:
        self._merge = merge
        # Finished subtrees, the largest first. There is one for each 1 bit of `_count`.
        self._subtrees: list[Totals] = []
        self._count = 0

    def add(self, totals: Totals) -> None:
        self._count += 1
        carries = (self._count & -self._count).bit_length() - 1
        self._subtrees.append(self._fold(totals, range(carries)))

    def result(self) -> Totals:
        return self._fold(self._subtrees.pop(), range(len(self._subtrees)))

    def _fold(self, totals: Totals, times: Iterable[int]) -> Totals:
        for _ in times:
            totals = self._merge(self._subtrees.pop(), totals)
        return totals


def normalized(tile: ga.Tensor, totals: Totals, log: bool) -> ga.Tensor:
    """The softmax or log_softmax of one tile, given the totals of its whole rows."""
    largest, count, others = totals
    shifted = tile.astype("float32") - largest
    # `excess` is the row's sum of exponentials, minus 1. A count of 0 means that the row is all
    # -inf, and such a row has no softmax.
    excess = ga.where(count == 0, np.nan, (count - 1) + others)
    result = shifted - ga.log1p(excess) if log else ga.exp(shifted) / (excess + 1)
    return result.astype(tile.dtype)
