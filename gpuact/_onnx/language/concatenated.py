"""Rewrites a decoder that concatenates onto its KV cache, so that it writes into a fixed buffer.

Such an export computes present = Concat(past, new tokens), and takes its sequence lengths from the
shape of `past`. To avoid a new plan for each length, its graph is built as if the text were padded
on the left, so that the past and the new tokens together fill the cache. The attention mask hides
the padding, and `position_ids` gives the true positions. Exports already support left padding,
because a batch of unequal prompts needs it.

The cache itself is never padded or moved: its tokens start at index 0. Instead, each attention's
key range is shifted back by the amount of padding, so that it reads only the real tokens.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuact._core.dtypes import INT32
from gpuact._graph.provenance import keep_absorbed_sources
from gpuact._graph.rewrite import rewrite
from gpuact._graph.spelled_attention import fused_attention
from gpuact._ops.attention import Attention
from gpuact._ops.movement import Store, put_along, take
from gpuact._ops.node import Empty, Kind, Node, Op, Value, along, arange, make, reshape
from gpuact._ops.pointwise import add, apply, cast, subtract, where


@dataclass(frozen=True)
class LeftPadded(Op):
    """The cache with padding on the left, as the exported graph expects it.

    A fused attention reads the cache directly, so this is computed only for an unfused attention.
    """

    kind = Kind.COMPOSITE

    def decompose(self, node: Node) -> Value:
        cache, padding = node.inputs
        places = apply("maximum", subtract(arange(cache.shape[-2]), padding), 0)
        return take(cache, places, cache.ndim - 2)


def with_fixed_cache(
    outputs: Sequence[Value], caches: Mapping[Node, Value], start: Value, padding: Value
) -> list[Value]:
    """Replaces each Concat(past, new) by a write into the cache, wrapped in `LeftPadded`.

    `caches` maps each past input to its cache. `start` is the position of the first new token, and
    `padding` is the number of padding tokens that the exported graph sees before the text.
    """

    def rule(node: Node) -> Value | None:
        parts = _concatenated(node)
        if parts and parts[0].node in caches:
            cache, new = caches[parts[0].node], parts[1]
            axis = cache.ndim - 2
            if node.shape == cache.shape and new.shape[-2] + parts[0].shape[-2] == cache.shape[-2]:
                places = along(add(arange(new.shape[axis]), start), axis, cache.ndim)
                updated = put_along(cache, places, axis, new)
                return make(LeftPadded(), (updated, padding), node.shape, node.dtype)
        return _as_choice(node, *parts) if parts else fused_attention(node)

    rewritten = rewrite(rewrite(outputs, rule), _on_the_cache_itself)
    keep_absorbed_sources(outputs, rewritten)
    return rewritten


def _concatenated(node: Node) -> tuple[Value, Value] | None:
    """Returns the two inputs of `node` if it concatenates exactly two tensors. Otherwise None."""
    if not isinstance(node.op, Store):
        return None
    first = node.inputs[0].node
    if not (isinstance(first.op, Store) and isinstance(first.inputs[0].node.op, Empty)):
        return None
    views, whole = (first.op.view, node.op.view), node.value.view
    for axis, size in enumerate(node.shape if len(views[0].shape) == len(node.shape) else ()):
        cut = views[0].shape[axis]
        if views == (whole.narrow(axis, 0, cut), whole.narrow(axis, cut, size - cut)):
            return first.inputs[1], node.inputs[1]
    return None


def _as_choice(node: Node, first: Value, second: Value) -> Value | None:
    """Rewrites a concatenation of two equal-sized halves as a `where`, which can be fused.

    Rotary embedding joins the two halves of each head in this way.
    """
    if first.shape != second.shape or first.shape[:-1] != node.shape[:-1]:
        return None
    first, second = (reshape(x, (*x.shape[:-1], 1, x.shape[-1])) for x in (first, second))
    return reshape(where(along(arange(2), 0, 2), second, first), node.shape)


def _on_the_cache_itself(node: Node) -> Value | None:
    """Makes an attention over `LeftPadded` keys and values read the unpadded cache instead."""
    if not isinstance(node.op, Attention):
        return None
    operands = node.op.operands(node)
    if not (_reads_every_token(operands.key) and _reads_every_token(operands.value)):
        return None
    padding, keys = operands.key.node.inputs[1], operands.key.shape[2]
    key, value = (Value(x.node.inputs[0].node, x.view) for x in (operands.key, operands.value))
    spans = cast(apply("maximum", subtract(operands.spans, padding), 0), INT32)
    mask = operands.mask
    if mask and mask.view.strides[4]:
        places = apply("minimum", add(arange(keys), padding), keys - 1)
        mask = take(Value(mask.node, mask.view.without_repeats()), places, 4).expand(mask.shape)
    shifted = operands._replace(key=key, value=value, spans=spans, mask=mask)
    return make(node.op, [x for x in shifted if x], node.shape, node.dtype)


def _reads_every_token(x: Value) -> bool:
    """Whether `x` is a view of a `LeftPadded` cache that keeps the last two axes whole."""
    if not isinstance(x.node.op, LeftPadded):
        return False
    tokens = x.node.value.view.axes(-2, None)
    return x.view.axes(2, None) == tokens and x.view.offset % tokens.size == 0
