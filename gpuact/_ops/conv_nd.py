"""Convolution and transposed convolution over any number of axes, built from 2-D convolutions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce

from gpuact._core.dtypes import FLOAT32, DType
from gpuact._core.errors import LimitError, ShapeError
from gpuact._core.view import View
from gpuact._ops.conv import convolve
from gpuact._ops.movement import assemble
from gpuact._ops.node import Value, check_size, full, per_channel, reshape
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import add, cast
from gpuact._ops.window import Window

# The most 2-D convolutions that one op may be split into.
_MAX_PIECES = 4096


def _check_pieces(count: int) -> None:
    if count > _MAX_PIECES:
        raise LimitError(
            f"this convolution would run as {count:,} convolutions in two dimensions, and the "
            f"limit is {_MAX_PIECES:,}. Use a smaller kernel."
        )


def convolve_nd(x: Value, weight: Value, windows: Sequence[Window], groups: int) -> Value:
    """Convolves `x`, of shape (N, C, …), with one window per spatial axis. Returns float32."""
    if len(windows) == 2:
        return convolve(x, weight, windows[0], windows[1], groups)
    if len(windows) == 1:
        x, weight = (reshape(v, (*v.shape[:2], 1, v.shape[2])) for v in (x, weight))
        return convolve(x, weight, Window(1), windows[0], groups).select(2, 0)
    # Fold the outermost spatial axis into the batch. Each filter tap along that axis then is a
    # convolution over the remaining axes, and the results are summed.
    _check_pieces(math.prod(window.taps for window in windows[:-2]))
    outer, batch, swap = windows[0], x.shape[0], (0, 2, 1, *range(3, x.ndim))
    count = outer.positions("conv", x.shape[2])
    x = pad(x, {2: (max(outer.before, 0), max(outer.after, 0))}, full((), 0, x.dtype))
    terms = []
    for tap in range(outer.taps):
        first = tap * outer.dilation - min(outer.before, 0)
        planes = x.narrow(2, first, count, outer.stride).permute(swap)
        stacked = reshape(planes, (batch * count, *planes.shape[2:]))
        terms.append(convolve_nd(stacked, weight.select(2, tap), windows[1:], groups))
    y = reduce(add, terms)
    return reshape(y, (batch, count, *y.shape[1:])).permute(swap)


def with_bias(y: Value, bias: Value | None, dtype: DType) -> Value:
    return cast(add(y, per_channel(bias, y)) if bias else y, dtype)


def _phases(window: Window, length: int, size: int) -> Iterator[tuple[range, range, Window]]:
    """Splits one axis of a transposed convolution into plain convolutions with a stride of 1.

    Outputs that are one stride apart use the same filter taps, and form a *phase*. For each phase,
    yields its outputs, its taps in reverse order, and the window of its convolution.
    """
    common = math.gcd(window.stride, window.dilation)
    period, dilation = window.stride // common, window.dilation // common
    for first in range(min(period, window.taps)):
        lag, phase = divmod(first * window.dilation - window.before, window.stride)
        outputs, taps = range(phase, size, window.stride), range(first, window.taps, period)
        reach = (len(taps) - 1) * dilation
        if outputs:
            after = len(outputs) - length - lag
            yield outputs, taps[::-1], Window(len(taps), 1, dilation, reach + lag, after)


def convolve_transposed(
    x: Value,
    weight: Value,
    bias: Value | None,
    windows: Sequence[Window],
    sizes: Sequence[int],
    groups: int,
) -> Value:
    """Returns the transposed convolution of `x`, whose spatial axes have the given `sizes`.

    `windows` describe the forward convolution, which maps an image of `sizes` to the shape of `x`.
    Each phase (see `_phases`) is a plain convolution, so no work is spent on inserted zeros.
    """
    channels, per_group, *taps = weight.shape
    if groups < 1 or channels % groups or channels != x.shape[1]:
        raise ShapeError(
            f"weight {weight.shape} in {groups} groups does not fit an input of shape {x.shape}. "
            "The weight's first axis must equal the input's channels, and the number of groups "
            "must divide it."
        )
    shape = (x.shape[0], groups * per_group, *sizes)
    check_size("conv_transpose", shape)
    grouped = reshape(weight, (groups, channels // groups, per_group, *taps))
    swapped = grouped.permute((0, 2, 1, *range(3, grouped.ndim)))
    filters = reshape(swapped, (shape[1], channels // groups, *taps))
    phases = [list(_phases(*axis)) for axis in zip(windows, x.shape[2:], sizes)]
    _check_pieces(math.prod(map(len, phases)))
    pieces = []
    for phase in itertools.product(*phases):
        target, part = View.row_major(shape), filters
        for axis, (outputs, used, _) in enumerate(phase, 2):
            target = target.narrow(axis, outputs.start, len(outputs), outputs.step)
            part = part.narrow(axis, used.start, len(used), used.step)
        y = convolve_nd(x, part, [window for _, _, window in phase], groups)
        pieces.append((target, with_bias(y, bias, x.dtype)))
    # Outputs that no tap reaches hold only the bias.
    if sum(target.size for target, _ in pieces) < math.prod(shape):
        pieces.insert(0, (View.row_major(shape), with_bias(full(shape, 0, FLOAT32), bias, x.dtype)))
    return pieces[0][1] if len(pieces) == 1 else assemble(shape, x.dtype, pieces)
