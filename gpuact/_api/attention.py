"""`ga.scaled_dot_product_attention`, which maps PyTorch's arguments onto our attention op."""

import math
import numbers
from typing import Any

from gpuact._api.index_tensors import check_on_device
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call, optional
from gpuact._api.upload import as_array
from gpuact._core.dtypes import BOOL, INT64, is_float, promote
from gpuact._core.errors import DTypeError, ParameterError, ShapeError
from gpuact._core.view import Shape
from gpuact._ops.attention import attention, key_spans
from gpuact._ops.indexing import as_int, broadcast_shapes
from gpuact._ops.movement import repeat
from gpuact._ops.node import Value, along, copy, reshape
from gpuact._ops.pointwise import Operand, cast, subtract

_LABEL = "scaled_dot_product_attention"


@public
def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    length: TensorLike | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
) -> Tensor:
    """Computes softmax(query · keyᵀ · scale + mask) · value, without storing the scores.

    The arguments before `length` are the same as PyTorch's, and the tensors have the shape (…,
    heads, positions, size). If every key is masked for a query, its result is zeros.

    `length` is the number of keys in use, as in a partly filled key-value cache. It is one integer,
    or one for each item of the batch. Later keys are not read, and the queries are taken to be the
    last positions within that length. Changing `length` causes no new planning or compiling.

    With `window`, a query ignores the keys that are `window` or more positions behind it. With
    `soft_cap`, each score becomes soft_cap · tanh(score / soft_cap).

    >>> keys, values = np.zeros((3, 4)), [[1.0], [3.0], [np.nan]]
    >>> ga.scaled_dot_product_attention(np.ones((1, 4)), keys, values, length=2).item()
    2.0
    """
    if dropout_p != 0:
        raise ParameterError(
            f"{_LABEL}: dropout is not supported, so dropout_p must be 0, not {dropout_p}."
        )
    if window is not None and as_int(_LABEL, "window", window) < 1:
        raise ParameterError(f"{_LABEL}: window must be 1 or more, not {window}.")
    if soft_cap is not None and _finite("soft_cap", soft_cap) <= 0:
        raise ParameterError(f"{_LABEL}: soft_cap must be above 0, not {soft_cap}.")
    key = key if isinstance(key, Tensor) else as_array(key)
    if length is not None and key.ndim >= 2:
        length = _checked_length(length, key.shape[-2])
    # `dispatch` leaves each float in `options` out of the cache key, and passes it to the kernel at
    # run time. `soft_cap` changes the kernel's code, so it goes in a nested tuple, which stays in
    # the key.
    options = (
        None if scale is None else _finite("scale", scale),
        (bool(is_causal), bool(enable_gqa), window and int(window), float(soft_cap or 0)),
    )
    return call(_attend, (query, key, value, optional(attn_mask), optional(length)), options)


def _finite(name: str, number: Any) -> float:
    if not isinstance(number, numbers.Real) or not math.isfinite(number):
        raise ParameterError(f"{_LABEL}: {name} must be a finite number, not {number!r}.")
    return float(number)


def _checked_length(length: TensorLike, keys: int) -> TensorLike:
    """Checks that `length` holds integers from 0 to `keys`.

    An array is checked at once. A tensor is checked on the device, so its error is raised by the
    next readback. That check is the one for indices, so it also accepts −1 down to −(`keys` + 1).
    """
    length = length if isinstance(length, Tensor) else as_array(length)
    if length.dtype.kind not in "iu":
        raise DTypeError(f"{_LABEL}: length must be an integer, not {length.dtype}.")
    if isinstance(length, Tensor):
        check_on_device((length._storage, length._view), keys + 1)
    elif length.size and not 0 <= length.min() <= length.max() <= keys:
        raise ParameterError(
            f"{_LABEL}: length is {length}, but it must be from 0 to the {keys} keys that you "
            "passed."
        )
    return length


def _attend(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    length: Value | None,
    scale: float | None,
    options: tuple[bool, bool, int | None, float],
) -> Value:
    """Broadcasts the operands to (batch, heads, positions, size), and builds the attention op."""
    is_causal, shares_heads, window, soft_cap = options
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError(
            f"{_LABEL}: query, key and value have shapes {query.shape}, {key.shape} and "
            f"{value.shape}. Each needs at least two axes, and must end in (positions, size)."
        )
    if mask and not (mask.dtype == BOOL or is_float(mask.dtype)):
        raise DTypeError(f"{_LABEL}: attn_mask must be bool or float, not {mask.dtype}.")
    rank = max(query.ndim, key.ndim, value.ndim)
    query, key, value = (_with_rank(x, max(rank, 3)) for x in (query, key, value))
    batch = broadcast_shapes(_LABEL, *(x.shape[:-3] for x in (query, key, value)))
    heads, key_heads = _heads(query, key, value, shares_heads)
    queries, keys = query.shape[-2], key.shape[-2]
    shape = (*batch, heads, queries, value.shape[-1])
    # The last of these shapes is the result's first axis, or () if the result has only two axes.
    if length and length.shape not in ((), (1,), shape[-rank:][:-2][:1]):
        raise ShapeError(
            f"{_LABEL}: length has shape {length.shape}. It must be one number, or one for each "
            f"item of the batch, which is the first axis of {shape[-rank:]}."
        )
    lead = batch
    if length and length.size > 1 and rank == 3:
        # With three axes, the first normally counts as the heads. Here `length` varies along it, so
        # it must become the batch axis, with one head for each item.
        key, value = (repeat(x, 0, heads // x.shape[0], each=True) for x in (key, value))
        query, key, value = map(_as_batch, (query, key, value))
        mask = mask and _as_batch(_with_rank(mask, 3))
        lead, heads, key_heads = (heads,), 1, 1
    if length and length.size > 1:
        length = along(length, 0, len(lead)).expand(lead)
    offset: Operand = subtract(cast(length, INT64), queries) if length else 0
    behind, ahead = window and window - 1, 0 if is_causal else None
    spans = key_spans(queries, keys, length, offset, behind, ahead)
    query = _in_four_axes(query, lead, heads)
    key, value = (_in_four_axes(x, lead, key_heads) for x in (key, value))
    mask = mask and _mask_in_four_axes(mask, lead, (heads, queries, keys))
    found = attention(query, key, value, spans, scale, mask, soft_cap)
    dtype = promote(query.dtype, key.dtype, value.dtype)
    return reshape(copy(cast(found, dtype)), shape[-rank:])


def _with_rank(x: Value, rank: int) -> Value:
    return x.expand((1,) * (rank - x.ndim) + x.shape)


def _as_batch(x: Value) -> Value:
    return reshape(x, (x.shape[0], 1, *x.shape[1:]))


def _heads(query: Value, key: Value, value: Value, shares_heads: bool) -> tuple[int, int]:
    """Returns the number of query heads and the number of key-value heads, after broadcasting."""
    (key_heads,) = broadcast_shapes(_LABEL, key.shape[-3:-2], value.shape[-3:-2])
    heads = query.shape[-3]
    if shares_heads or key_heads in (1, heads):
        return heads, key_heads
    if heads == 1:
        return key_heads, key_heads
    raise ShapeError(
        f"{_LABEL}: query has {heads} heads, but key has {key_heads}. Pass enable_gqa=True if each "
        "group of query heads shares one key head."
    )


def _in_four_axes(x: Value, batch: Shape, heads: int) -> Value:
    return reshape(
        x.expand((*batch, heads, *x.shape[-2:])), (math.prod(batch), heads, *x.shape[-2:])
    )


def _mask_in_four_axes(mask: Value, batch: Shape, last: Shape) -> Value:
    scores = (*batch, *last)
    if broadcast_shapes(_LABEL, mask.shape, scores) != scores:
        raise ShapeError(
            f"{_LABEL}: attn_mask's shape {mask.shape} does not broadcast to {scores}."
        )
    mask = _with_rank(mask, len(scores))
    return _in_four_axes(mask, batch, mask.shape[-3])
