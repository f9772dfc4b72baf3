"""Attention and embedding nodes that ONNX Runtime's optimiser creates in BERT and GPT-2 models."""

from functools import reduce
from typing import Any

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT32, is_float
from gpuact._core.view import View
from gpuact._onnx.errors import ModelError, require
from gpuact._onnx.operators.attention import padding_scores
from gpuact._onnx.operators.integer_layers import matmul_integer_to_float
from gpuact._onnx.operators.rotary import join_heads, rotate_heads, split_heads
from gpuact._onnx.operators.site import Site, runtime_operator, scalar, spread
from gpuact._onnx.schemas import Ints
from gpuact._ops import norms
from gpuact._ops.attention import MAX_HEAD_SIZE, attention, key_spans
from gpuact._ops.codes import Quantized
from gpuact._ops.constant import constant
from gpuact._ops.matmul import product_of_any_rank
from gpuact._ops.movement import concatenate, overwrite, take
from gpuact._ops.node import Value, arange, full, reshape
from gpuact._ops.pointwise import add, apply, cast
from gpuact._ops.reduce import total

_ATTENTION: dict[str, Any] = {
    "num_heads": int,
    "do_rotary": 0,
    "mask_filter_value": -10000.0,
    "past_present_share_buffer": 0,
    "scale": 0.0,
    "unidirectional": 0,
}
# The base of the rotary frequencies. The operator has no attribute for it.
_ROTARY_BASE = 10000.0


@runtime_operator(
    "com.microsoft.Attention",
    "input:T weights:T bias:T? mask_index:I? past:T? attention_bias:T? past_sequence_length:I?",
    2,
    qkv_hidden_sizes=Ints(()),
    rotary_embedding_dim=0,
    **_ATTENTION,
)
def self_attention(
    site: Site, x: Value, weight: Value, bias: Value | None = None, *optional: Value | None
) -> list[Value]:
    require(weight.ndim == 2, f"its weights have shape {weight.shape}, but must be 2-D.")
    projected = product_of_any_rank("matmul", x, weight)
    projected = add(projected, spread(bias, projected)) if bias else projected
    return _attend(site, cast(projected, x.dtype), *optional)


@runtime_operator(
    "com.microsoft.QAttention",
    """input:* weight:* bias:T input_scale:T weight_scale:T mask_index:I? input_zero_point:*?
    weight_zero_point:*? past:T?""",
    2,
    **_ATTENTION,
)
def quantized_attention(
    site: Site,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    padding: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
) -> list[Value]:
    """Projects the input with an integer product. The attention itself runs in floats."""
    require(weight.ndim == 2, f"its weights have shape {weight.shape}, but must be 2-D.")
    operands = (x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _attend(site, matmul_integer_to_float(site, *operands), padding, past)


def _attend(
    site: Site,
    projected: Value,
    padding: Value | None = None,
    past: Value | None = None,
    mask: Value | None = None,
    past_length: Value | None = None,
) -> list[Value]:
    """Runs attention on `projected`, whose last axis holds a token's query, key and value."""
    query, key, value = _heads(site, projected)
    items, _, count, _ = query.shape
    start = _past_length(site, past, past_length, key)
    if site.get("do_rotary"):
        angles = _angles(start, count, site.get("rotary_embedding_dim") or query.shape[3])
        query, key = (rotate_heads(x, *angles, interleaved=False) for x in (query, key))
    present = []
    if past or site.wants(1):
        require(
            key.shape == value.shape,
            "a past or present cache needs keys and values of the same shape, but they are "
            f"{key.shape} and {value.shape}.",
        )
        present = [_present(site, past, start, key, value)]
    if past:
        key, value = (present[0].select(0, n).narrow(2, 0, start + count) for n in (0, 1))
    if padding and padding.ndim == 4:
        # Megatron's 4-D mask covers the longest possible sequence, so cut out the part in use.
        require(
            min(padding.shape[2:]) >= start + count,
            f"its mask has shape {padding.shape}, which is too short for a sequence of "
            f"{start + count} tokens.",
        )
        padding = padding.narrow(2, start, count).narrow(3, 0, start + count)
    # Skip a mask of shape (B, 1). It shifts all scores equally, which does not change the softmax.
    if padding and padding.shape[1:] != (1,):
        hidden = padding_scores(site, padding, items, start + count)
        mask = add(hidden, mask) if mask else hidden
    ahead = 0 if site.get("unidirectional") else None
    spans = key_spans(count, start + count, None, start, None, ahead)
    found = attention(query, key, value, spans, site.get("scale") or None, mask)
    return [join_heads(cast(found, query.dtype)), *present]


def _heads(site: Site, projected: Value) -> list[Value]:
    require(projected.ndim == 3, "its input must be 3-D: (batch, sequence, hidden size).")
    columns = projected.shape[2]
    sizes = site.get("qkv_hidden_sizes") or [columns // 3] * 3
    require(
        len(sizes) == 3 and min(sizes) > 0 and sum(sizes) == columns,
        f"the query, key and value sizes {list(sizes)} must be three positive numbers that add up "
        f"to the weights' {columns} columns.",
    )
    parts = (projected.narrow(2, sum(sizes[:n]), size) for n, size in enumerate(sizes))
    return [split_heads(part, site.get("num_heads")) for part in parts]


def _past_length(site: Site, past: Value | None, given: Value | None, key: Value) -> int:
    if past is None:
        return 0
    items, heads, count, size = key.shape
    require(
        past.shape[:3] + past.shape[4:] == (2, items, heads, size),
        f"its past has shape {past.shape}, not (2, {items}, {heads}, sequence, {size}).",
    )
    if not site.get("past_present_share_buffer"):
        return past.shape[3]
    length: int = site.number(given, -1)
    most = past.shape[3] - count
    require(
        0 <= length <= most,
        f"past_present_share_buffer needs an input past_sequence_length from 0 to {most}.",
    )
    return length


def _present(site: Site, past: Value | None, start: int, key: Value, value: Value) -> Value:
    new = concatenate([reshape(x, (1, *x.shape)) for x in (key, value)], 0)
    if past and site.get("past_present_share_buffer"):
        return overwrite(past, View.row_major(past.shape).narrow(3, start, key.shape[2]), new)
    return concatenate([past, new], 3) if past else new


def _angles(start: int, count: int, size: int) -> tuple[Value, Value]:
    """Returns the cosines and sines of GPT-NeoX's rotary embedding, as (1, count, size / 2)."""
    require(
        0 < size <= MAX_HEAD_SIZE,
        f"its rotary dimension is {size}, but must be from 1 to {MAX_HEAD_SIZE}.",
    )
    frequencies = _ROTARY_BASE ** (-2 * np.arange(size // 2) / size)
    angles = np.outer(np.arange(start, start + count), frequencies)[None]
    return constant(np.cos(angles).astype(FLOAT32)), constant(np.sin(angles).astype(FLOAT32))


@runtime_operator(
    "com.microsoft.EmbedLayerNormalization",
    """input_ids:I segment_ids:I? word_embedding:T position_embedding:T segment_embedding:T? gamma:T
    beta:T mask:I? position_ids:I?""",
    3,
    epsilon=1e-12,
    mask_index_type=1,
)
def embed_layer_normalization(
    site: Site,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
) -> list[Value]:
    rows = _embeddings(site, ids, segment_ids, position_ids, words, positions, segments)
    summed = reduce(add, rows)
    return [_normalized(site, summed, scale, shift), _lengths(ids, mask), summed]


@runtime_operator(
    "com.microsoft.QEmbedLayerNormalization",
    """input_ids:I segment_ids:I? word_embedding:* position_embedding:* segment_embedding:*? gamma:*
    beta:* mask:I? word_scale:T position_scale:T segment_scale:T? gamma_scale:T beta_scale:T
    word_zero_point:* position_zero_point:* segment_zero_point:*? gamma_zero_point:*
    beta_zero_point:*""",
    2,
    epsilon=1e-12,
)
def quantized_embed_layer_normalization(
    site: Site, ids: Value, segment_ids: Value | None, *inputs: Any
) -> list[Value]:
    """Gathers rows before dequantising them, so that no whole table is converted to floats."""
    words, positions, segments, gamma, beta, mask = inputs[:6]
    rows = _embeddings(site, ids, segment_ids, None, words, positions, segments)
    codes: list[Any] = [*rows, gamma, beta] if segments else [*rows, None, gamma, beta]
    *rows, gamma, beta = (_dequantized(*x) for x in zip(codes, inputs[6:11], inputs[11:]) if x[0])
    return [_normalized(site, reduce(add, rows), gamma, beta), _lengths(ids, mask)]


def _dequantized(codes: Value, scale: Value | None, zero_point: Value | None) -> Value:
    if not (scale and zero_point and zero_point.dtype == codes.dtype):
        raise ModelError(
            "each table needs a scale, and a zero point of the same type as the table."
        )
    require(not is_float(codes.dtype), f"its tables must hold integers, not {codes.dtype}.")
    return Quantized(codes, scalar(scale), scalar(zero_point)).dequantized()


def _embeddings(
    site: Site,
    ids: Value,
    segment_ids: Value | None,
    position_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
) -> list[Value]:
    """Looks up each token in the word and position tables, and in the segment table if any."""
    require(ids.ndim == 2, f"its input_ids have shape {ids.shape}, not (batch, sequence).")
    require(
        bool(segment_ids) == bool(segments),
        "it needs both segment_ids and segment_embedding, or neither.",
    )
    lookups = {
        "input_ids": (words, ids),
        "position_ids": (positions, position_ids or arange(ids.shape[1])),
        "segment_ids": (segments, segment_ids),
    }
    rows = []
    for name, (table, indices) in lookups.items():
        if table and indices:
            require(
                table.ndim == 2 and table.shape[1:] == words.shape[1:],
                f"its embedding tables must be 2-D and equally wide, but the table for {name} has "
                f"shape {table.shape} and word_embedding has {words.shape}.",
            )
            site.check_positions(spread(indices, ids), table.shape[0], name)
            rows.append(take(table, indices, 0))
    return rows


def _normalized(site: Site, x: Value, scale: Value, shift: Value) -> Value:
    return norms.layer_norm(x, scale, shift, x.shape[2:], site.get("epsilon"))


def _lengths(ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return full(ids.shape[:1], 0, INT32)
    require(mask.shape == ids.shape, f"its mask has shape {mask.shape}, not {ids.shape}.")
    return cast(total(cast(apply("equal", mask, 1), INT32), (1,)), INT32)
