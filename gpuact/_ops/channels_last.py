"""Convolutions of channels-last (NHWC) images, where one vec4 load reads four channels.

These need their weights rearranged ahead of time, so they are used only for a model's convolutions,
whose weights are constants.
"""

from dataclasses import dataclass

import numpy as np

from gpuact._core.dtypes import FLOAT32, Array
from gpuact._core.launch import ceil_div
from gpuact._ops.constant import derived
from gpuact._ops.node import Kind, Op, Value, make
from gpuact._ops.packed import PANEL, in_panels, padded_panels
from gpuact._ops.window import Window

# The channel count must be a multiple of this, so that no step of a kernel's inner loop straddles
# two taps (positions in the filter).
CHANNEL_MULTIPLE = 16
# The weight transform of Winograd's F(2×2, 3×3), which maps three taps to four numbers.
_WEIGHT_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


@dataclass(frozen=True)
class ChannelsLastConv(Op):
    """Convolves an (N, H, W, C) image with M filters, and gives (N, H', W', M).

    The weight has a row of taps × C numbers for each filter, in the panel layout of `packed.py`.
    """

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
    """A 3 × 3 convolution with stride 1 and no dilation, by Winograd's F(2×2, 3×3) algorithm.

    The transformed weight is 16 matrices of shape (M, C). A 2 × 2 tile of outputs takes 16
    multiplications, where a direct convolution takes 36. With this tile size, each output is
    computed only from the pixels in its own window, so a NaN cannot spread to other outputs. Larger
    tiles would lose that property.
    """

    @property
    def label(self) -> str:
        return "winograd_conv2d"


def convolve_channels_last(op: ChannelsLastConv, image: Value, weight: Value) -> Value:
    """Applies `op` to an (N, H, W, C) image. `weight` is a constant of shape (M, C, kH, kW)."""
    (batch, height, width, channels), filters = image.shape, weight.shape[0]
    panels = ceil_div(filters, PANEL)
    if isinstance(op, WinogradConv):
        matrices = derived(weight, _transformed, (16 * panels, channels, PANEL), FLOAT32)
    else:
        matrices = in_panels(weight.permute((0, 2, 3, 1)))
    plane = op.rows.positions(op.label, height), op.columns.positions(op.label, width)
    return make(op, (image, matrices), (batch, *plane, filters), FLOAT32)


def _transformed(weight: Array) -> Array:
    """Applies Winograd's weight transform in float64, so that each result is rounded only once."""
    taps = weight.reshape(*weight.shape[:2], 9)
    with np.errstate(all="ignore"):
        matrices = (taps @ factors for factors in np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM))
        return np.stack([padded_panels(matrix.astype(FLOAT32)) for matrix in matrices])
