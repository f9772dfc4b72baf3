"""PyTorch's transposed convolution, which is also the gradient of a convolution's input.

Outputs that are one stride apart use the same taps (positions in the filter), and form a *phase*.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from gpuact._core.dtypes import FLOAT32, promote
from gpuact._core.errors import ParameterError, ShapeError
from gpuact._core.launch import ceil_div
from gpuact._core.view import Shape, View
from gpuact._ops.conv import check_channel_bias, convolve
from gpuact._ops.conv_nd import convolve_transposed, with_bias
from gpuact._ops.movement import assemble
from gpuact._ops.node import Value, check_size, full, reshape
from gpuact._ops.pointwise import cast, require_float
from gpuact._ops.window import Window, require_images

# With more phases than this, one dispatch per phase costs more than computing the phases together
# and rearranging the result.
_MAX_PHASES = 4


def spread_back(
    x: Value,
    weight: Value,
    bias: Value | None,
    windows: Sequence[Window],
    sizes: Shape,
    groups: int,
) -> Value:
    """A 2-D `convolve_transposed` that takes few dispatches, even when the stride is large."""
    phases = math.prod(min(window.stride, window.taps) for window in windows)
    if phases <= _MAX_PHASES or any(w.dilation > 1 and w.taps > 1 for w in windows):
        return convolve_transposed(x, weight, bias, windows, sizes, groups)
    return with_bias(_phases_as_channels(x, weight, windows, sizes, groups), bias, x.dtype)


def _runs_of_phases(window: Window) -> Iterator[tuple[int, int, int]]:
    """Groups the phases of one axis into at most two runs, by how many taps they use.

    Yields the first phase of each run, its number of phases, and the number of taps per phase.
    """
    taps, longer = divmod(window.taps, window.stride)
    runs = ((0, longer, taps + 1), (longer, window.stride - longer, taps))
    return (run for run in runs if run[1] and run[2])


def _phases_as_channels(
    x: Value, weight: Value, windows: Sequence[Window], sizes: Shape, groups: int
) -> Value:
    """Computes a transposed convolution with the phases as extra output channels.

    All phases that use the same number of taps share one convolution with a stride of 1. Each pixel
    of its result is then spread over a cell of stride × stride pixels. The cells tile the padded
    output, and the padding is cropped at the end.
    """
    (rows, columns), (channels, per_group) = windows, weight.shape[:2]
    cells = [ceil_div(w.before + size, w.stride) for w, size in zip(windows, sizes)]
    lead = (x.shape[0], groups * per_group)
    shape = (*lead, cells[0], rows.stride, cells[1], columns.stride)
    check_size("conv_transpose2d", shape)
    whole, pieces = View.row_major(shape), []
    if any(window.taps < window.stride for window in windows):
        pieces.append((whole, full(shape, 0, FLOAT32)))
    grouped = reshape(weight, (groups, channels // groups, per_group, *weight.shape[2:]))
    for runs in itertools.product(*map(_runs_of_phases, windows)):
        target, part, slides = whole, grouped, []
        for axis, (first, count, taps) in enumerate(runs):
            target = target.narrow(3 + 2 * axis, first, count)
            part = _taps_by_phase(part, 3 + 2 * axis, windows[axis].stride, first, count, taps)
            slides.append(Window(taps, before=taps - 1, after=cells[axis] - x.shape[2 + axis]))
        # (G, C, M, taps, phases, taps, phases) becomes (G × M × phases × phases, C, taps, taps).
        part = part.permute((0, 2, 4, 6, 1, 3, 5))
        filters = reshape(part, (math.prod(part.shape[:4]), *part.shape[4:]))
        y = convolve(x, filters, slides[0], slides[1], groups)
        by_phase = reshape(y, (*lead, *part.shape[2:4], *cells))
        pieces.append((target, by_phase.permute((0, 1, 4, 2, 5, 3))))
    image = pieces[0][1] if len(pieces) == 1 else assemble(shape, FLOAT32, pieces)
    image = reshape(image, (*lead, cells[0] * rows.stride, cells[1] * columns.stride))
    return image.narrow(2, rows.before, sizes[0]).narrow(3, columns.before, sizes[1])


def _taps_by_phase(x: Value, axis: int, stride: int, first: int, count: int, taps: int) -> Value:
    """Splits a filter axis into two axes: each phase's taps in reverse order, and the phases."""
    shape, strides, offset = x.view
    step = strides[axis]
    shape = (*shape[:axis], taps, count, *shape[axis + 1 :])
    strides = (*strides[:axis], -stride * step, step, *strides[axis + 1 :])
    return Value(x.node, View(shape, strides, offset + (first + (taps - 1) * stride) * step))


def conv_transpose2d(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: tuple[int, int],
    padding: tuple[int, int],
    output_padding: tuple[int, int],
    groups: int,
    dilation: tuple[int, int],
) -> Value:
    label = "conv_transpose2d"
    require_float(label, x, weight, *(() if bias is None else (bias,)))
    require_images(label, x)
    if weight.ndim != 4 or weight.shape[0] != x.shape[-3] or 0 in weight.shape[2:]:
        raise ShapeError(
            f"{label}: x has shape {x.shape} and weight {weight.shape}. The weight must be "
            f"({x.shape[-3]} input channels, out_channels / groups, height, width)."
        )
    if groups < 1 or weight.shape[0] % groups:
        raise ParameterError(
            f"{label}: groups={groups} must divide the {weight.shape[0]} input channels."
        )
    check_channel_bias(label, bias, groups * weight.shape[1])
    if any(extra >= max(steps) for extra, *steps in zip(output_padding, stride, dilation)):
        raise ParameterError(
            f"{label}: output_padding {output_padding} must be less than the stride, {stride}, "
            f"or than the dilation, {dilation}."
        )
    windows = [Window(*axis) for axis in zip(weight.shape[2:], stride, dilation, padding, padding)]
    sizes = tuple(
        (length - 1) * window.stride + window.span - 2 * window.before + extra
        for window, length, extra in zip(windows, x.shape[-2:], output_padding)
    )
    if min(*sizes, *x.shape[-2:]) < 1:
        raise ShapeError(
            f"{label}: an input of size {x.shape[-2:]} would give an output of size {sizes}. "
            "Neither may be empty. If the output is too small, use less padding."
        )
    images = cast(x.expand((1,) * (4 - x.ndim) + x.shape), promote(x.dtype, weight.dtype))
    y = spread_back(images, weight, bias, windows, sizes, groups)
    return reshape(y, y.shape[4 - x.ndim :])
