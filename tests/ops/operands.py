"""Operands for tests of layers."""

import numpy as np

import gpuact as ga


def small_integers(pick, shape, dtype="float32"):
    """Integers so small that sums of their products are exact in float32, in any order."""
    return np.random.default_rng(pick.getrandbits(32)).integers(-4, 5, shape).astype(dtype)


def in_any_layout(pick, array):
    """Returns `array` as a contiguous tensor, or as a random view of one padded with NaN."""
    if pick.random() < 0.4:
        return ga.tensor(array)
    order = pick.sample(range(array.ndim), array.ndim)
    stored = array.transpose(order)
    margins = pick.choices([0, 0, 1, 4], k=array.ndim)
    padded = np.pad(stored, [(margin, margin) for margin in margins], constant_values=np.nan)
    inside = tuple(slice(margin, margin + size) for margin, size in zip(margins, stored.shape))
    backwards = tuple(slice(None, None, pick.choice([1, 1, 1, -1])) for _ in order)
    return ga.tensor(padded[backwards])[backwards][inside].permute(np.argsort(order))


def whole_numbers(*shape):
    """Integers in float32, small enough that every sum is exact."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(np.float32)


def among_nans(array, transposed=False):
    """Returns `array` as a view amid NaNs (99s for integers), so that a stray read shows."""
    stored = np.swapaxes(array, -1, -2) if transposed else array
    rows, columns = stored.shape[-2:]
    padding = [(0, 0)] * (array.ndim - 2) + [(0, 3), (0, 4 + -columns % 4)]
    filler = np.nan if array.dtype.kind == "f" else 99
    view = ga.tensor(np.pad(stored, padding, constant_values=filler), array.dtype)[
        ..., :rows, :columns
    ]
    return view.transpose(-1, -2) if transposed else view


def attention_in_numpy(query, key, value, attn_mask=None, is_causal=False, scale=None, **decoding):
    """Float64 attention on 4-D arrays. `decoding` may set `length`, `window` and `soft_cap`."""
    query, key, value = (np.float64(x) for x in (query, key, value))
    key, value = (x.repeat(query.shape[1] // x.shape[1], 1) for x in (key, value))
    place, own = np.arange(key.shape[2]), np.arange(query.shape[2])[:, None]
    length = np.reshape(decoding.get("length", key.shape[2]), (-1, 1, 1, 1))
    own = own + length - query.shape[2] if "length" in decoding else own
    seen = (place < length) & (place > own - decoding.get("window", 2**30))
    seen = seen & (place <= own) if is_causal else seen
    scores = query @ key.swapaxes(2, 3) * (scale or query.shape[3] ** -0.5)
    if cap := decoding.get("soft_cap"):
        scores = cap * np.tanh(scores / cap)
    if attn_mask is not None:
        scores = scores + (
            np.where(attn_mask, 0, -np.inf) if attn_mask.dtype == bool else attn_mask
        )
    scores = np.where(seen, scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(3, keepdims=True), 1e-300)
    return weights @ np.where(place[:, None] < length, value, 0)
