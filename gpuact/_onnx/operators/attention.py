"""Attention and KV caches: ONNX's operators, GroupQueryAttention and MultiHeadAttention.

In shapes, B is the batch size, S the number of queries, T the number of keys and D the head size.
"""

import math

from gpuact._core.dtypes import BOOL, FLOAT32, INT64, is_float
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._onnx.errors import require
from gpuact._onnx.operators.rotary import angles_at, join_heads, rotate_heads, split_heads
from gpuact._onnx.operators.site import Site, operator, plain_form, runtime_operator, scalar
from gpuact._ops.attention import MAX_HEAD_SIZE, attention, key_spans
from gpuact._ops.movement import concatenate, put_along, take, take_along
from gpuact._ops.node import Value, along, arange, full, reshape
from gpuact._ops.normalize import standardize
from gpuact._ops.pointwise import Operand, add, apply, cast, multiply, subtract, where

GROUP_QUERY = "com.microsoft.GroupQueryAttention"


def _after(past: Value | None, new: Value) -> Value:
    return concatenate([past, new], 2) if past else new


@operator("Attention")
def standard_attention(
    site: Site,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    length: Value | None = None,
) -> list[Value] | None:
    is_flat = query.ndim == 3
    if is_flat:
        query = split_heads(query, site.get("q_num_heads", 0))
        key, value = (split_heads(x, site.get("kv_num_heads", 0)) for x in (key, value))
    require(
        query.ndim == key.ndim == value.ndim == 4,
        f"its query, key and value must be all 3-D or all 4-D, but have shapes {query.shape}, "
        f"{key.shape} and {value.shape}.",
    )
    is_integer_mask = mask and not (mask.dtype == BOOL or is_float(mask.dtype))
    if site.wants(3) or is_integer_mask or max(key.shape[3], value.shape[3]) > MAX_HEAD_SIZE:
        # The attention kernel cannot run this node, so ONNX's function body runs instead.
        return None
    queries = query.shape[2]
    offset: Operand = past_key.shape[2] if past_key else subtract(length, queries) if length else 0
    present = key, value = _after(past_key, key), _after(past_value, value)
    if (
        mask
        and mask.ndim
        and mask.shape[-1] < key.shape[2]
        and (site.opset > 23 or mask.shape[-1] > 1)
    ):
        # If the mask is shorter than the keys, the keys past its end are masked out.
        key, value = (x.narrow(2, 0, mask.shape[-1]) for x in present)
    behind, ahead = (site.get(f"{side}_window_size", -1) for side in ("left", "right"))
    ahead = 0 if site.get("is_causal") else ahead
    bounds = (None if bound < 0 else bound for bound in (behind, ahead))
    spans = key_spans(queries, key.shape[2], length, offset, *bounds)
    soft_cap = max(site.get("softcap"), 0.0)
    found = cast(
        attention(query, key, value, spans, site.get("scale"), mask, soft_cap), query.dtype
    )
    return [join_heads(found) if is_flat else found, *present]


@operator("TensorScatter")
def tensor_scatter(site: Site, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = site.axis(cache)
    capacity, count = cache.shape[axis], update.shape[axis]
    require(
        axis and count <= capacity and cache.narrow(axis, 0, count).shape == update.shape,
        f"an update of shape {update.shape} does not fit a cache of shape {cache.shape} along "
        f"axis {axis}.",
    )
    starts = starts or full(cache.shape[:1], 0, INT64)
    require(
        starts.shape == cache.shape[:1],
        f"write_indices has shape {starts.shape}, but must have one index for each item of the "
        f"batch: shape {cache.shape[:1]}.",
    )
    positions = add(along(starts, 0, cache.ndim), along(arange(count), axis, cache.ndim))
    if site.choice("mode", "linear", "circular") == "circular":
        positions = apply("remainder", positions, max(capacity, 1))
    else:
        site.check_positions(starts, capacity - count + 1, "write_indices")
    return put_along(cache, positions, axis, update)


@runtime_operator(
    GROUP_QUERY,
    """query:T key:T? value:T? past_key:T? past_value:T? seqlens_k:I total_sequence_length:I
    cos_cache:F? sin_cache:F? position_ids:I? attention_bias:F? head_sink:F? k_scale:F? v_scale:F?
    q_norm_weight:F? k_norm_weight:F? query_seqlens:I?""",
    4,
    num_heads=int,
    kv_num_heads=int,
    causal=1,
    do_rotary=0,
    rotary_interleaved=0,
    local_window_size=-1,
    scale=0.0,
    softcap=0.0,
    smooth_softmax=0,
    qk_norm_epsilon=1e-6,
    q_norm_epsilon=0.0,
    k_norm_epsilon=0.0,
    qk_output=0,
    sliding_window_cache=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=0,
)
def group_query_attention(
    site: Site,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total: Value,
    *optional: Value | None,
) -> list[Value]:
    cos, sin, position_ids, bias, sinks, _, _, query_gain, key_gain = (*optional, *[None] * 9)[:9]
    query, key, value = _grouped_heads(site, query, key, value)
    items, heads, count, _ = query.shape
    require(
        last_positions.size == items,
        f"seqlens_k has {last_positions.size} elements, but must have one for each item of the "
        f"batch, which has {items}.",
    )
    slides = site.get("sliding_window_cache")
    capacity = MAX_ELEMENTS if slides else _capacity(site, past_key, total, count)
    site.check_positions(last_positions, capacity, "seqlens_k")
    length = add(cast(reshape(last_positions, (items, 1)), INT64), 1)
    # In a batch of first prompts, the shorter ones are padded on the right. Their length is then
    # less than `count`, and their tokens start at position 0.
    start = apply("maximum", subtract(length, count), 0)
    positions = add(start, arange(count))
    query, key = _normalized(site, "q", query, query_gain), _normalized(site, "k", key, key_gain)
    if site.get("do_rotary"):
        require(cos and sin, "do_rotary needs cos_cache and sin_cache.")
        assert cos and sin
        turns = _given_positions(position_ids, total) if position_ids else positions
        angles = angles_at(site, turns, cos, sin)
        query, key = (
            rotate_heads(x, *angles, site.get("rotary_interleaved")) for x in (query, key)
        )
    pairs = (past_key, key), (past_value, value)
    if slides:
        require(not bias, "attention_bias cannot be combined with sliding_window_cache.")
        before, after = (_evicted(site, past_key, tokens) for tokens in (start, length))
        start, length, positions = (subtract(x, before) for x in (start, length, positions))
        assert past_key
        capacity = past_key.shape[2] + count
    places = reshape(positions, (items, 1, count, 1))
    key, value = present = [
        put_along(_room(site, past, new, capacity, start), places, 2, new) for past, new in pairs
    ]
    if slides:
        present = [_rows_from(x, subtract(after, before), length, count) for x in present]
    if bias:
        keys = min(bias.shape[-1], capacity)
        key, value, bias = key.narrow(2, 0, keys), value.narrow(2, 0, keys), bias.narrow(3, 0, keys)
    if site.get("smooth_softmax") == 1 and not sinks:
        sinks = full((heads,), 0, FLOAT32)
    window = site.get("local_window_size")
    behind, ahead = window - 1 if window >= 0 else None, 0 if site.get("causal") else None
    spans = key_spans(count, key.shape[2], length, start, behind, ahead)
    scale, soft_cap = site.get("scale") or None, max(site.get("softcap"), 0.0)
    found = attention(query, key, value, spans, scale, bias, soft_cap, sinks)
    return [join_heads(cast(found, query.dtype)), *present]


def _grouped_heads(site: Site, query: Value, key: Value | None, value: Value | None) -> list[Value]:
    heads, shared = site.get("num_heads"), site.get("kv_num_heads")
    if key and value:
        return [split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)]
    require(
        not (key or value) and min(heads, shared) > 0,
        "it needs both key and value, or neither if they are packed into query. num_heads "
        f"({heads}) and kv_num_heads ({shared}) must be positive.",
    )
    packed = split_heads(query, heads + 2 * shared)
    return [
        packed.narrow(1, *part) for part in ((0, heads), (heads, shared), (heads + shared, shared))
    ]


def _given_positions(position_ids: Value, total: Value) -> Value:
    """Returns the rotary position of each token, from the input position_ids.

    For a first prompt, which has no past, only the first id is read and the rest count up from it.
    """
    require(
        position_ids.ndim == 2 and position_ids.size,
        f"position_ids has shape {position_ids.shape}, but must be (batch, sequence) and not "
        "empty.",
    )
    count = position_ids.shape[1]
    counted = add(position_ids.narrow(0, 0, 1).narrow(1, 0, 1), arange(count))
    return where(apply("equal", scalar(total), count), counted, position_ids)


def _normalized(site: Site, side: str, x: Value, gain: Value | None) -> Value:
    if gain is None:
        return x
    eps = site.get(f"{side}_norm_epsilon") or site.get("qk_norm_epsilon")
    return cast(multiply(standardize(x, (3,), eps, centred=False), gain), x.dtype)


def _capacity(site: Site, past: Value | None, total: Value, count: int) -> int:
    """Returns the output cache's length: the larger of the past's length and `total`.

    A cache that is updated in place always keeps its length.
    """
    require(
        not past or past.ndim == 4, "past_key must be 4-D: (batch, heads, sequence, head size)."
    )
    capacity = past.shape[2] if past else 0
    if not (past and past.node in site.knowledge.shared):
        capacity = site.knowledge.read_at_least(scalar(total), capacity)
    require(
        count <= capacity,
        f"its {count} new tokens do not fit a cache of {capacity} tokens. Check "
        "total_sequence_length and the shape of past_key.",
    )
    return capacity


def _evicted(site: Site, past: Value | None, tokens: Value) -> Value:
    """Returns how many tokens a sliding cache has dropped once it has seen `tokens` of them.

    Each time that the cache fills up, it drops all but the attention window.
    """
    window, capacity = site.get("local_window_size"), past.shape[2] if past else 0
    require(
        0 < window <= capacity,
        "sliding_window_cache needs a local_window_size from 1 to the length of past_key, "
        f"{capacity}, but it is {window}.",
    )
    step = capacity - window + 1
    excess = apply("maximum", subtract(tokens, capacity), 0)
    return multiply(apply("divide", add(excess, step - 1), step), step)


def _rows_from(staged: Value, first: Value, end: Value, count: int) -> Value:
    """Cuts the new sliding cache out of `staged`, a copy with room for `count` more tokens.

    The result starts at row `first` of `staged`. Rows from `end` on are zeros.
    """
    items, heads, length, size = staged.shape
    first, end = (reshape(x, (items, 1, 1, 1)) for x in (first, end))
    rows = add(first, along(arange(length - count), 2, 4))
    kept = take_along(staged, rows.expand((items, heads, length - count, size)), 2)
    return where(apply("less", rows, end), kept, 0)


def _room(site: Site, past: Value | None, new: Value, capacity: int, start: Value) -> Value:
    """Returns a cache of `capacity` tokens that holds the past, ready for the new tokens."""
    shape = (*new.shape[:2], capacity, new.shape[3])
    if past is None or past.size == 0:
        return full(shape, 0, new.dtype)
    require(
        past.shape[2] <= capacity and past.narrow(2, 0, capacity).shape == shape,
        f"a past cache of shape {past.shape} does not fit new keys or values of shape {new.shape}.",
    )
    if past.node in site.knowledge.shared and past.shape == shape:
        return past
    is_past = apply("less", along(arange(capacity), 2, 4), along(start, 0, 4))
    return where(is_past, take(past, arange(capacity), 2), 0)


@runtime_operator(
    "com.microsoft.MultiHeadAttention",
    """query:T key:T? value:T? bias:T? key_padding_mask:I? attention_bias:T? past_key:T?
    past_value:T? past_sequence_length:I? cache_indirection:I?""",
    4,
    num_heads=int,
    mask_filter_value=-10000.0,
    scale=0.0,
    unidirectional=0,
)
def multi_head_attention(site: Site, query: Value, *optional: Value | None) -> list[Value]:
    key, value, bias, padding, mask, past_key, past_value = (*optional, *[None] * 7)[:7]
    query, key, value = _biased_heads(site.get("num_heads"), query, key, value, bias)
    key, value = _after(past_key, key), _after(past_value, value)
    queries, keys = query.shape[2], key.shape[2]
    if padding:
        hidden = padding_scores(site, padding, key.shape[0], keys)
        mask = add(hidden, mask) if mask else hidden
    ahead = 0 if site.get("unidirectional") and queries > 1 else None
    spans = key_spans(queries, keys, None, past_key.shape[2] if past_key else 0, None, ahead)
    found = attention(query, key, value, spans, site.get("scale") or None, mask)
    return [join_heads(cast(found, query.dtype)), key, value]


def _biased_heads(
    heads: int, query: Value, key: Value | None, value: Value | None, bias: Value | None
) -> list[Value]:
    """Returns query, key and value as (B, heads, S or T, D) with their bias, from any layout."""
    # Keys and values that are already split into heads are a cross-attention cache. Their bias has
    # been added before, so only the query gets one.
    biased = 1 if key and key.ndim == 4 else 3
    given = [x for x in (query, key, value) if x]
    if given[-1].ndim == 5:
        packed = given.pop()
        given += [packed.select(3, n).permute((0, 2, 1, 3)) for n in range(packed.shape[3])]
    require(len(given) == 3, "it needs a query, a key and a value, as separate inputs or packed.")
    split = [x if x.ndim == 4 else split_heads(x, heads) for x in given]
    sizes = [heads * x.shape[3] for x in split]
    require(
        not bias or bias.shape == (sum(sizes),),
        f"its bias must be 1-D with {sum(sizes)} elements, to cover query, key and value.",
    )
    for n, x in enumerate(split[:biased] if bias else ()):
        assert bias
        split[n] = add(x, reshape(bias.narrow(0, sum(sizes[:n]), sizes[n]), (heads, 1, x.shape[3])))
    return split


def padding_scores(site: Site, padding: Value, items: int, keys: int) -> Value:
    """Converts a key padding mask to a bias for the attention scores, of shape (B, 1, S or 1, T).

    `padding` is a mask of shape (B, T) or (B, S, T), or a 1-D list of B, 2B or 3B + 2 numbers. The
    first B numbers of a list say where each item's keys end. In a list of 2B, the rest say where
    they start. In a list of 3B + 2, the rest are offsets for packed sequences, and are ignored.
    """
    if padding.ndim > 1:
        fits = (padding.shape[0], padding.shape[-1]) == (items, keys)
        require(
            fits,
            f"its mask has shape {padding.shape}, but its first axis must be the batch size, "
            f"{items}, and its last axis the number of keys, {keys}.",
        )
        kept = reshape(apply("less", 0, padding), (items, 1, math.prod(padding.shape[1:-1]), keys))
    else:
        lengths = (items, 2 * items, 3 * items + 2)
        require(
            padding.ndim and padding.size in lengths,
            f"its mask has shape {padding.shape}, but a 1-D mask's length must be one of "
            f"{lengths} for a batch of {items}.",
        )
        kept = apply("less", arange(keys), along(padding.narrow(0, 0, items), 0, 4))
        if padding.size == 2 * items:
            starts = along(padding.narrow(0, items, items), 0, 4)
            kept = apply("minimum", kept, apply("less_equal", starts, arange(keys)))
    return where(kept, 0.0, site.get("mask_filter_value"))


_SCORES = {3: "the optional output of attention scores"}
plain_form(GROUP_QUERY, ("k_quant_type", "v_quant_type"), (12, 13, 16), _SCORES)
plain_form("com.microsoft.MultiHeadAttention", inputs=(8, 9), outputs=_SCORES)
