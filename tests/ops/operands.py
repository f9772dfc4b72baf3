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


def whole_numbers(*shape):
    """Small enough that every sum is exact."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(np.float32)


def among_nans(array, transposed=False):
    """A view whose neighbours in memory would show in any sum that they got into."""
    stored = np.swapaxes(array, -1, -2) if transposed else array
    rows, columns = stored.shape[-2:]
    padding = [(0, 0)] * (array.ndim - 2) + [(0, 3), (0, 4 + -columns % 4)]
    view = ga.tensor(np.pad(stored, padding, constant_values=np.nan))[..., :rows, :columns]
    return view.transpose(-1, -2) if transposed else view
