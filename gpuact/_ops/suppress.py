"""Non-maximum suppression: among boxes that overlap, keep only the one with the best score.

There is one *list* of candidate boxes for each class of each image. A list is sorted by score, and
its boxes are then accepted greedily. The accepted boxes are its *survivors*.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gpuact._core.dtypes import FLOAT32, INT32, INT64
from gpuact._ops.movement import concatenate, put_along, take_along
from gpuact._ops.node import Kind, Op, Value, along, arange, full, make, reshape
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import add, apply, cast, multiply, negate, subtract, where
from gpuact._ops.reduce import accumulate, running_sum
from gpuact._ops.sort import sorting_order


@dataclass(frozen=True)
class Suppress(Op):
    """Gives, for each position in each sorted list, the number of survivors up to and including it.

    There are three inputs: the boxes (images, count, 4), each list's box indices with the best
    first (lists, depth), and the number of candidates in each list (lists,).
    """

    kind = Kind.ROUTINE
    # A box is dropped if its intersection over union with a survivor is greater than this.
    overlap: float
    # The most survivors in one list.
    limit: int


class Candidates(NamedTuple):
    # (lists, width): the sort keys. A candidate has its negated score. Any other entry has NaN,
    # which sorts last.
    keys: Value
    # (lists, width): the index of the box that each key belongs to.
    indices: Value
    # (lists,): the number of candidates in each list.
    counts: Value


class Survivors(NamedTuple):
    # Rows of (image, class, box). Only the first `total` rows are valid.
    rows: Value
    total: Value
    # Whether a larger `depth` is needed: a list is below its limit, and has unexamined candidates.
    is_unfinished: Value


def ordered_corners(boxes: Value, are_centred: bool) -> Value:
    """Converts (…, 4) boxes to the form (low corner, high corner).

    An input box is a centre and a size if `are_centred`, or else any two opposite corners.
    """
    axis = boxes.ndim - 1
    first, second = (cast(boxes.narrow(axis, start, 2), FLOAT32) for start in (0, 2))
    if are_centred:
        half = multiply(second, 0.5)
        return concatenate([subtract(first, half), add(first, half)], axis)
    return concatenate([apply(name, first, second) for name in ("minimum", "maximum")], axis)


def candidates_of(scores: Value, threshold: Value | None) -> Candidates:
    """Marks as candidates the (lists, count) scores that exceed `threshold`. NaN is never one."""
    scores = cast(scores, FLOAT32)
    passes = apply("less", threshold, scores) if threshold else apply("equal", scores, scores)
    keys = where(passes, negate(scores), math.nan)
    indices = arange(scores.shape[1]).expand(scores.shape)
    return Candidates(keys, indices, accumulate("sum", passes, (1,)))


def packed(candidates: Candidates, width: int) -> Candidates:
    """Moves the candidates into shorter lists of `width` entries, which are faster to sort.

    No list may have more than `width` candidates.
    """
    keys, indices, counts = candidates
    passes, shape = apply("equal", keys, keys), (keys.shape[0], width)
    places = where(passes, subtract(running_sum(passes, 1), 1), width)
    return Candidates(
        put_along(full(shape, math.nan, FLOAT32), places, 1, keys),
        put_along(full(shape, 0, INT32), places, 1, indices),
        counts,
    )


def suppress(corners: Value, candidates: Candidates, op: Suppress, depth: int) -> Survivors:
    """Runs non-maximum suppression on the best `depth` candidates of each list."""
    keys, indices, counts = candidates
    lists, classes = keys.shape[0], keys.shape[0] // corners.shape[0]
    order = cast(take_along(indices, sorting_order(keys, depth, largest=False), 1), INT32)
    ranks = make(op, (corners, order, counts), (lists, depth), INT32)
    totals, capacity = ranks.select(1, depth - 1), lists * min(op.limit, depth)
    ends = running_sum(totals, 0)
    before = pad(ranks, {1: (1, -1)}, full((), 0, INT32))
    starts = along(subtract(ends, totals), 0, 2)
    places = where(apply("less", before, ranks), add(starts, before), capacity)

    def column(values: Value) -> Value:
        each, flat = (reshape(x.expand(ranks.shape), (ranks.size,)) for x in (values, places))
        return along(put_along(full((capacity,), 0, INT64), flat, 0, each), 0, 2)

    grid = (corners.shape[0], classes)
    labels = (along(arange(grid[0]), 0, 2), arange(classes))
    columns = [column(reshape(label.expand(grid), (lists, 1))) for label in labels]
    has_more = multiply(apply("less", totals, op.limit), apply("less", depth, counts))
    rows = concatenate([*columns, column(order)], 1)
    return Survivors(rows, ends.select(0, lists - 1), accumulate("max", has_more, (0,)))
