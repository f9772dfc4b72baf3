"""Convolutions of images whose channels are innermost, so that one load takes four of them.

Their weights are laid out for them ahead of time, so only a model's convolutions become these.
"""

from dataclasses import dataclass

import numpy as np

from gpuact._core.dtypes import FLOAT32, Array
from gpuact._core.launch import ceil_div
from gpuact._ops.constant import derived
from gpuact._ops.node import Kind, Op, Value, make
from gpuact._ops.packed import PANEL, in_panels, padded_panels
from gpuact._ops.window import Window

# A kernel's step along the depth must not cross from one tap to the next.
CHANNEL_MULTIPLE = 16
# Winograd's F(2×2, 3×3) turns three taps into four numbers by this matrix.
_WEIGHT_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


@dataclass(frozen=True)
class ChannelsLastConv(Op):
    """(N, H, W, C) by M rows of taps × C, in panels as in `packed.py`, gives (N, H', W', M)."""

    kind = Kind.CONTRACTION
    rows: Window
    columns: Window

    @property
    def label(self) -> str:
        return "conv2d"

    def needs_row_major(self, position: int) -> bool:
        return True


@dataclass(frozen=True)
class WinogradConv(ChannelsLastConv):
    """For 3 × 3 taps with no stride or dilation. The weight is 16 matrices of M rows of C.

    It takes 16 multiplications for each 2 × 2 outputs, where a direct convolution takes 36. Each
    output still depends on its own window alone, which a larger tile would not give.
    """

    @property
    def label(self) -> str:
        return "winograd_conv2d"


def convolve_channels_last(op: ChannelsLastConv, image: Value, weight: Value) -> Value:
    """`weight` is a constant of shape (M, C, taps, taps)."""
    (batch, height, width, channels), filters = image.shape, weight.shape[0]
    panels = ceil_div(filters, PANEL)
    if isinstance(op, WinogradConv):
        matrices = derived(weight, _transformed, (16 * panels, channels, PANEL), FLOAT32)
    else:
        matrices = in_panels(weight.permute((0, 2, 3, 1)))
    plane = op.rows.positions(op.label, height), op.columns.positions(op.label, width)
    return make(op, (image, matrices), (batch, *plane, filters), FLOAT32)


def _transformed(weight: Array) -> Array:
    """In float64, so that each number is rounded once."""
    taps = weight.reshape(*weight.shape[:2], 9)
    with np.errstate(all="ignore"):
        matrices = (taps @ factors for factors in np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM))
        return np.stack([padded_panels(matrix.astype(FLOAT32)) for matrix in matrices])
