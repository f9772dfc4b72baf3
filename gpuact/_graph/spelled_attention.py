"""Recognises attention that was exported as two matrix products with a softmax between them."""

from typing import NamedTuple

from gpuact._core.dtypes import is_float, is_half
from gpuact._core.view import View
from gpuact._graph.absorb import unscaled, unwidened
from gpuact._ops.attention import MAX_HEAD_SIZE, attention, key_spans
from gpuact._ops.matmul import MatMul, transposed
from gpuact._ops.node import Copy, Node, Scalar, Value
from gpuact._ops.normalize import Softmax
from gpuact._ops.pointwise import Call, add, where

# The most ops, such as scales and masks, that may stand between the first product and the softmax.
_MAX_STEPS = 12
# A `where` that replaces scores by a number this low is taken to be a mask.
_HIDING = -1e4


class _Scores(NamedTuple):
    query: Value
    key: Value
    scale: float
    soft_cap: float = 0.0
    mask: Value | None = None


def fused_attention(node: Node) -> Value | None:
    """If `node` is the second product of an attention, returns all of it as one fused op."""
    if not isinstance(node.op, MatMul) or len(node.shape) != 4 or not is_float(node.dtype):
        return None
    weights, value = node.inputs
    softmax = _whole(_without_nan_guard(weights))
    if not (softmax and isinstance(softmax.op, Softmax)) or softmax.op.log:
        return None
    scores = _scores(softmax.inputs[0], _MAX_STEPS)
    if scores is None or max(scores.key.shape[3], value.shape[3]) > MAX_HEAD_SIZE:
        return None
    key, value = (_without_repeated_heads(_in_half(x)) for x in (scores.key, value))
    if key.shape[:3] != value.shape[:3] or scores.query.shape[:3] != node.shape[:3]:
        return None
    spans = key_spans(node.shape[2], key.shape[2])
    return attention(scores.query, key, value, spans, scores.scale, scores.mask, scores.soft_cap)


def _whole(x: Value) -> Node | None:
    """The node behind `x`, looking through float casts. None if a view rearranges it."""
    while x.shape == x.node.shape and x.view.is_contiguous:
        if not isinstance(x.node.op, Copy):
            return x.node
        x = x.node.inputs[0]
    return None


def _name(node: Node | None) -> str:
    return node.op.name if node and isinstance(node.op, Call) else ""


def _number(x: Value) -> float | None:
    return x.node.op.number if isinstance(x.node.op, Scalar) else None


def _without_nan_guard(weights: Value) -> Value:
    """Drops PyTorch's where(isnan(w), 0, w). Our op already gives 0 for a fully masked query."""
    node = _whole(weights)
    if node and _name(node) == "where" and _number(node.inputs[1]) == 0:
        test, kept = _whole(node.inputs[0]), _whole(node.inputs[2])
        if test and _name(test) == "not_equal" and all(_whole(x) is kept for x in test.inputs):
            return node.inputs[2]
    return weights


def _scores(x: Value, steps: int) -> _Scores | None:
    """Walks back from the softmax's input to query @ key, collecting scales, masks and a cap."""
    node = _whole(x)
    if node is None or steps == 0:
        return None
    if isinstance(node.op, MatMul):
        (query, first), (key, second) = map(unscaled, node.inputs)
        return _Scores(query, transposed(key), first * second)
    name = _name(node)
    if name not in ("add", "multiply", "divide", "where"):
        return None
    left, right = node.inputs[-2:]
    for inner, other in [(left, right)] if name == "divide" else [(left, right), (right, left)]:
        number = _number(other)
        if name == "multiply" and number and _name(tanh := _whole(inner)) == "tanh":
            assert tanh
            found = _scores(tanh.inputs[0], steps - 1)
            if found and not (found.mask or found.soft_cap) and number > 0:
                return found._replace(scale=found.scale * number, soft_cap=number)
        elif found := _scores(inner, steps - 1):
            if name == "add":
                return found._replace(mask=add(found.mask, other) if found.mask else other)
            if name == "where" and number is not None and number <= _HIDING:
                choices = (found.mask or 0.0, number)
                mask = where(node.inputs[0], *(choices if inner is left else choices[::-1]))
                return found._replace(mask=mask)
            if name != "where" and number and not (found.mask or found.soft_cap):
                return found._replace(
                    scale=found.scale * (number if name == "multiply" else 1 / number)
                )
    return None


def _in_half(x: Value) -> Value:
    """Skips a cast of 16-bit keys or values to float32, as our kernel converts while loading."""
    source = unwidened(x)
    return source if is_half(source.dtype) else x


def _without_repeated_heads(x: Value) -> Value:
    """Returns keys or values with each head only once.

    For grouped-query attention, exporters copy a key head once for each query head that shares it.
    """
    if isinstance(x.node.op, Copy) and x.node.inputs[0].dtype == x.dtype:
        source = x.node.inputs[0]
        view = x.view.through(source.view)
        inner = view.axes(-2, None) if view else None
        if view and inner and inner.shape == x.shape[2:] and x.shape[0] == 1:
            heads = view.axes(0, -2).without_repeats().coalesced()
            repeats_last = 0 not in view.axes(0, -2).coalesced().strides[:-1]
            if len(heads.shape) <= 1 and repeats_last:
                strides = (0, (*heads.strides, 0)[0], *inner.strides)
                return Value(source.node, View((1, heads.size, *inner.shape), strides, view.offset))
    return x.narrow(1, 0, 1) if x.view.strides[1] == 0 else x
