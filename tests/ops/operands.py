"""Operands for tests of layers."""

import numpy as np

import gpuact as ga


def small_integers(pick, shape, dtype="float32"):
    """Sums of their products are exact in float32, in any order."""
    return np.random.default_rng(pick.getrandbits(32)).integers(-4, 5, shape).astype(dtype)


def in_any_layout(pick, array):
    """A tensor of these values: plain, or a view of a larger one that has NaN all around."""
    if pick.random() < 0.4:
        return ga.tensor(array)
    order = pick.sample(range(array.ndim), array.ndim)
    stored = array.transpose(order)
    margins = pick.choices([0, 0, 1, 4], k=array.ndim)
    padded = np.pad(stored, [(margin, margin) for margin in margins], constant_values=np.nan)
    inside = tuple(slice(margin, margin + size) for margin, size in zip(margins, stored.shape))
    backwards = tuple(slice(None, None, pick.choice([1, 1, 1, -1])) for _ in order)
    return ga.tensor(padded[backwards])[backwards][inside].permute(np.argsort(order))
