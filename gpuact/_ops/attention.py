"""Attention as one fused op, which never stores the matrix of scores.

A causal mask, a sliding window and a sequence length known only at run time all have the same
effect: each query sees one contiguous *span* of the keys. Ordinary integer ops compute the spans
once for all the layers of a model, so the kernels need no code for any of the three.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gpuact._core.dtypes import BOOL, FLOAT32, INT32, INT64
from gpuact._core.errors import LimitError, ShapeError
from gpuact._core.launch import round_up
from gpuact._core.numbers import Variable
from gpuact._ops.matmul import product, transposed
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Kind, Node, Op, Value, along, arange, full, make, reshape
from gpuact._ops.normalize import softmax
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import (
    Operand,
    add,
    apply,
    cast,
    divide,
    multiply,
    require_float,
    subtract,
    where,
)
from gpuact._ops.reduce import accumulate

# A kernel keeps a query and its result in registers, which limits the size of a head.
MAX_HEAD_SIZE = 512
# A partial result (see `Attention`) has this many extra numbers after its values: its largest
# score, the sum of its softmax weights, and two unused numbers that fill the vec4.
TOTALS = 4
# Up to this many queries per key head cannot fill a GPU, so the keys are split among workgroups.
FEW_QUERIES = 16


class Operands(NamedTuple):
    """The inputs of `Attention`.

    B is the batch size, H the number of key heads, and G the number of query heads per key head.
    There are S queries and T keys. D is the size of a query or a key, and E the size of a value.
    """

    # (B, H, S, G, D)
    query: Value
    # (B, H, T, D) and (B, H, T, E)
    key: Value
    value: Value
    # (B, S, 2) int32: each query's first key, and one past its last key. Neither bound may decrease
    # from one query to the next.
    spans: Value
    # (B, H, S, G, T): a float mask is added to the scores. A bool mask hides keys where False.
    mask: Value | None = None
    # (H, G): attention sinks. Each is the score of an extra key whose value is zero.
    sinks: Value | None = None


@dataclass(frozen=True)
class Attention(Op):
    """Scaled dot-product attention, of shape (B, H, S, G, E). A query that sees no key gets zeros.

    If there are too many keys for one workgroup, the `legalize` pass sets `part`. The node then
    holds one partial result for each range of `part` keys, and its shape is
    (B, H, parts, S, G, E + TOTALS). `Operands` explains the letters.
    """

    kind = Kind.CONTRACTION
    is_fused = True
    scale: float | Variable
    # If not 0, a score becomes soft_cap · tanh(score / soft_cap) before the mask is added.
    soft_cap: float = 0.0
    has_mask: bool = False
    has_sinks: bool = False
    part: int | None = None

    def operands(self, node: Node) -> Operands:
        query, key, value, spans, *rest = node.inputs
        mask, sinks = rest[0] if self.has_mask else None, rest[-1] if self.has_sinks else None
        return Operands(query, key, value, spans, mask, sinks)

    def query_axes(self) -> list[int | None]:
        """Returns the query axis (S) of each input, or None for an input that has none."""
        return [2, None, None, 1, *[2] * self.has_mask, *[None] * self.has_sinks]

    def decompose(self, node: Node) -> Value:
        query, key, value, spans, mask, sinks = self.operands(node)
        items, heads, queries, group, size = query.shape
        keys, last = key.shape[2], (4,)
        first, end = (reshape(spans.select(2, n), (items, 1, queries, 1, 1)) for n in (0, 1))
        place = arange(keys)
        seen = apply("minimum", apply("less_equal", first, place), apply("less", place, end))
        # Zero the keys and values past the last span. They may hold anything, and a NaN there would
        # survive a weight of 0.
        in_use = apply("less", along(place, 2, 4), end.select(2, queries - 1))
        key, value = where(in_use, key, 0), where(in_use, value, 0)
        rows = reshape(query, (items, heads, queries * group, size))
        scores = reshape(product(rows, transposed(key)), (*query.shape[:4], keys))
        scores = multiply(scores, self.scale)
        if self.soft_cap:
            scores = multiply(apply("tanh", divide(scores, self.soft_cap)), self.soft_cap)
        if mask:
            scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else add(scores, mask)
        scores = where(seen, scores, -math.inf)
        if sinks:
            sinks = reshape(sinks, (heads, 1, group, 1)).expand((*query.shape[:4], 1))
            scores = concatenate([scores, sinks], 4)
        sees_nothing = apply("equal", accumulate("max", scores, last, True), -math.inf)
        weights = where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores), 4, False))
        weights = reshape(weights.narrow(4, 0, keys), (*rows.shape[:3], keys))
        return reshape(product(weights, value), node.shape)


@dataclass(frozen=True)
class MergeAttention(Op):
    """Combines the partial results of an `Attention`, each weighted by its share of the softmax."""

    kind = Kind.CONTRACTION

    @property
    def label(self) -> str:
        return "attention_merge"


def key_spans(
    queries: int,
    keys: int,
    length: Value | None = None,
    offset: Operand = 0,
    behind: int | None = None,
    ahead: int | None = None,
) -> Value:
    """Returns each query's first key and one past its last key, with shape (B or 1, queries, 2).

    Query i is aligned with key `offset + i`. It sees at most `behind` keys before that key and
    `ahead` keys after it, so `ahead=0` is causal attention. Keys from `length` on are hidden.

    `length`, and `offset` if it is a tensor, hold either one number or one per batch item.
    """
    start = _for_each_item(offset) if isinstance(offset, Value) else offset
    place = add(along(arange(queries), 0, 2), start)
    first = 0 if behind is None else subtract(place, behind)
    end = full((), keys, INT64) if ahead is None else add(place, ahead + 1)
    # Stack the two bounds on the last axis: index 0 picks `first`, and index 1 picks `end`.
    bounds = where(arange(2), end, first)
    if length:
        bounds = apply("minimum", bounds, _for_each_item(length))
    bounds = cast(apply("minimum", apply("maximum", bounds, 0), keys), INT32)
    return bounds.expand((bounds.shape[0] if bounds.ndim == 3 else 1, queries, 2))


def _for_each_item(numbers: Value) -> Value:
    return reshape(cast(numbers, INT64), (numbers.size, 1, 1))


def attention(
    query: Value,
    key: Value,
    value: Value,
    spans: Value,
    scale: float | Variable | None = None,
    mask: Value | None = None,
    soft_cap: float = 0.0,
    sinks: Value | None = None,
) -> Value:
    """Returns softmax(scale · query · keyᵀ + mask) · value as float32, of shape (B, heads, S, E).

    The query is (B, heads, S, D), the key (B, H, T, D) and the value (B, H, T, E). Each of the H
    key heads serves heads / H consecutive query heads. `spans` comes from `key_spans`. The mask
    broadcasts to (B, heads, S, T), and `sinks` has one score per query head.
    """
    _check(query, key, value, spans, mask)
    (items, all_heads, queries, size), (_, heads, keys, value_size) = query.shape, value.shape
    shape = (items, all_heads, queries, value_size)
    if 0 in (*shape, keys):
        return full(shape, 0, FLOAT32)
    group = all_heads // heads

    def grouped(x: Value) -> Value:
        return reshape(x, (items, heads, group, queries, x.shape[3])).permute((0, 1, 3, 2, 4))

    operands = Operands(
        grouped(_in_fours(query)),
        _in_fours(key),
        _in_fours(value),
        spans.expand((items, queries, 2)),
        mask and grouped(mask.expand((*shape[:3], keys))),
        sinks and reshape(sinks, (heads, group)),
    )
    scale = 1 / math.sqrt(max(size, 1)) if scale is None else scale
    op = Attention(scale, soft_cap, mask is not None, sinks is not None)
    inputs = [x for x in operands if x is not None]
    found = make(op, inputs, (items, heads, queries, group, operands.value.shape[3]), FLOAT32)
    return reshape(found.narrow(4, 0, value_size).permute((0, 1, 3, 2, 4)), shape)


def _in_fours(x: Value) -> Value:
    """Pads the last axis with zeros to a multiple of four, because the kernels load vec4s."""
    margin = round_up(max(x.shape[3], 1), 4) - x.shape[3]
    return pad(x, {3: (0, margin)}, full((), 0, x.dtype))


def _check(query: Value, key: Value, value: Value, spans: Value, mask: Value | None) -> None:
    require_float("attention", query, key, value)
    (items, all_heads, queries, size), (_, heads, keys, _) = query.shape, key.shape
    fits = key.shape == (items, *value.shape[1:3], size) and value.shape[0] == items
    if not fits or (all_heads and (not heads or all_heads % heads)):
        raise ShapeError(
            f"attention: query {query.shape}, key {key.shape} and value {value.shape} do not fit. "
            "They must be (batch, heads, queries, size), (batch, key heads, keys, size) and "
            "(batch, key heads, keys, any size), and the key heads must divide the heads."
        )
    if spans.shape[0] not in (1, items):
        raise ShapeError(
            f"attention: there are {spans.shape[0]} lengths for a batch of {items}. "
            "Pass one length, or one for each item of the batch."
        )
    if max(size, value.shape[3]) > MAX_HEAD_SIZE:
        raise LimitError(
            f"attention: a head may have at most {MAX_HEAD_SIZE} elements, not "
            f"{max(size, value.shape[3]):,}. Use matmul and softmax instead."
        )
    scores = (items, all_heads, queries, keys)
    if mask and (
        mask.ndim > 4 or any(n not in (1, m) for n, m in zip(mask.shape[::-1], scores[::-1]))
    ):
        raise ShapeError(
            f"attention: the mask's shape {mask.shape} does not broadcast to {scores}, "
            "which is (batch, heads, queries, keys)."
        )
