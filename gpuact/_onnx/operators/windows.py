"""Convolution and pooling over any number of axes, by way of the two-dimensional kernels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce

from gpuact._core.dtypes import FLOAT32, is_float
from gpuact._core.errors import LimitError, UnsupportedError
from gpuact._core.launch import ceil_div
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._core.view import Shape, View
from gpuact._onnx.errors import ModelError, require
from gpuact._onnx.operators.gathers import pad_with
from gpuact._onnx.operators.site import Site, operator, per_channel
from gpuact._onnx.tensors import checked_shape
from gpuact._ops.conv import convolve
from gpuact._ops.movement import assemble
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.pointwise import add, apply, cast, power
from gpuact._ops.pool import Pool, pool
from gpuact._ops.window import Window

# Two-dimensional convolutions that one node may take.
_MAX_PIECES = 4096


def _per_axis(site: Site, attribute: str, count: int, least: int) -> list[int]:
    numbers: list[int] = site.get(attribute) or [least] * count
    if len(numbers) != count or not all(least <= n <= MAX_ELEMENTS for n in numbers):
        raise ModelError(f"{attribute} is {numbers}. It must be {count} numbers from {least} up.")
    return numbers


def _declared_windows(site: Site, x: Value, taps: Sequence[int]) -> list[Window]:
    """With the padding of `pads`, or with none where `auto_pad` is set."""
    count = len(taps)
    require(
        count and x.ndim == count + 2 and min(taps) > 0,
        f"a kernel of {tuple(taps)} does not fit an input of shape {x.shape}.",
    )
    require(list(taps) == site.get("kernel_shape", list(taps)), "kernel_shape is not the weight's.")
    strides, dilations = (_per_axis(site, key, count, 1) for key in ("strides", "dilations"))
    pads = _per_axis(site, "pads", 2 * count, 0) if _auto_pad(site) == "NOTSET" else [0] * 2 * count
    return [Window(*sizes) for sizes in zip(taps, strides, dilations, pads, pads[count:])]


def _auto_pad(site: Site) -> str:
    if site.get("auto_pad") == "":
        return "NOTSET"
    return site.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _padded_by(site: Site, window: Window, total: int) -> Window:
    before = total // 2 if _auto_pad(site) == "SAME_UPPER" else total - total // 2
    return window._replace(before=before, after=total - before)


def _windows(site: Site, x: Value, taps: Sequence[int]) -> list[Window]:
    windows = _declared_windows(site, x, taps)
    if not _auto_pad(site).startswith("SAME"):
        return [window._replace(ceil=bool(site.get("ceil_mode"))) for window in windows]
    return [
        _padded_by(site, w, max((ceil_div(size, w.stride) - 1) * w.stride + w.span - size, 0))
        for w, size in zip(windows, x.shape[2:])
    ]


def _check_pieces(count: int) -> None:
    if count > _MAX_PIECES:
        raise LimitError(f"it takes {count:,} convolutions, and the limit is {_MAX_PIECES:,}.")


def _convolve(x: Value, weight: Value, windows: Sequence[Window], groups: int) -> Value:
    if len(windows) == 2:
        return convolve(x, weight, windows[0], windows[1], groups)
    if len(windows) == 1:
        x, weight = (reshape(v, (*v.shape[:2], 1, v.shape[2])) for v in (x, weight))
        return convolve(x, weight, Window(1), windows[0], groups).select(2, 0)
    # The outermost axis joins the batch, and each of its taps is a convolution of its own.
    _check_pieces(math.prod(window.taps for window in windows[:-2]))
    outer, batch, swap = windows[0], x.shape[0], (0, 2, 1, *range(3, x.ndim))
    count = outer.positions("conv", x.shape[2])
    x = pad_with(x, {2: (max(outer.before, 0), max(outer.after, 0))}, full((), 0, x.dtype))
    terms = []
    for tap in range(outer.taps):
        first = tap * outer.dilation - min(outer.before, 0)
        planes = x.narrow(2, first, count, outer.stride).permute(swap)
        stacked = reshape(planes, (batch * count, *planes.shape[2:]))
        terms.append(_convolve(stacked, weight.select(2, tap), windows[1:], groups))
    y = reduce(add, terms)
    return reshape(y, (batch, count, *y.shape[1:])).permute(swap)


def _finished(y: Value, bias: Value | None, like: Value) -> Value:
    return cast(add(y, per_channel(bias, y)) if bias else y, like.dtype)


@operator("Conv")
def conv(site: Site, x: Value, weight: Value, bias: Value | None = None) -> Value:
    windows = _windows(site, x, weight.shape[2:])
    # A Pad before it, which is how TensorFlow's "same" gets exported, costs nothing here.
    unpadded, margins = site.knowledge.zero_padded.get(x, (x, {}))
    if unpadded.shape[:2] == x.shape[:2]:
        x, added = unpadded, [margins.get(axis, (0, 0)) for axis in range(2, x.ndim)]
        windows = [
            w._replace(before=w.before + before, after=w.after + after)
            for w, (before, after) in zip(windows, added)
        ]
    return _finished(_convolve(x, weight, windows, site.get("group")), bias, x)


def _transposed_windows(site: Site, x: Value, taps: Shape) -> tuple[list[Window], list[int]]:
    """The windows of the convolution that this one transposes, and the sizes of the result."""
    windows, sizes = _declared_windows(site, x, taps), []
    extras = _per_axis(site, "output_padding", len(taps), 0)
    wanted = site.get("output_shape", [])
    require(len(wanted) in (0, len(taps), x.ndim), f"output_shape {wanted} has the wrong length.")
    for axis, (window, length, extra) in enumerate(zip(windows, x.shape[2:], extras)):
        whole = (length - 1) * window.stride + window.span + extra
        if wanted or _auto_pad(site).startswith("SAME"):
            size = wanted[axis - len(taps)] if wanted else length * window.stride
            if size > whole and not wanted:
                raise UnsupportedError(
                    "runtimes disagree on auto_pad where the stride is longer than the kernel. "
                    "Give output_shape."
                )
            windows[axis] = _padded_by(site, window, max(whole - size, 0))
        else:
            size = whole - window.before - window.after
        require(size > 0, f"its result would have a size of {size}.")
        sizes.append(size)
    return windows, sizes


def _phases(window: Window, length: int, size: int) -> Iterator[tuple[range, range, Window]]:
    """Outputs one stride apart meet the same taps: those outputs, those taps, and their window."""
    common = math.gcd(window.stride, window.dilation)
    period, dilation = window.stride // common, window.dilation // common
    for first in range(min(period, window.taps)):
        lag, phase = divmod(first * window.dilation - window.before, window.stride)
        outputs, taps = range(phase, size, window.stride), range(first, window.taps, period)
        reach = (len(taps) - 1) * dilation
        if outputs:
            after = len(outputs) - length - lag
            yield outputs, taps[::-1], Window(len(taps), 1, dilation, reach + lag, after)


@operator("ConvTranspose")
def conv_transpose(site: Site, x: Value, weight: Value, bias: Value | None = None) -> Value:
    windows, sizes = _transposed_windows(site, x, weight.shape[2:])
    groups, (channels, per_group, *taps) = site.get("group"), weight.shape
    require(
        groups > 0 and channels % groups == 0 and channels == x.shape[1],
        f"weight {weight.shape} in {groups} groups does not fit an input of shape {x.shape}.",
    )
    shape = checked_shape((x.shape[0], groups * per_group, *sizes))
    grouped = reshape(weight, (groups, channels // groups, per_group, *taps))
    swapped = grouped.permute((0, 2, 1, *range(3, grouped.ndim)))
    filters = reshape(swapped, (shape[1], channels // groups, *taps))
    phases = [list(_phases(*axis)) for axis in zip(windows, x.shape[2:], sizes)]
    _check_pieces(math.prod(map(len, phases)))
    pieces = []
    for phase in itertools.product(*phases):
        place, part = View.row_major(shape), filters
        for axis, (outputs, used, _) in enumerate(phase, 2):
            place = place.narrow(axis, outputs.start, len(outputs), outputs.step)
            part = part.narrow(axis, used.start, len(used), used.step)
        y = _convolve(x, part, [window for _, _, window in phase], groups)
        pieces.append((place, _finished(y, bias, x)))
    if sum(place.size for place, _ in pieces) < math.prod(shape):
        pieces.insert(0, (View.row_major(shape), _finished(full(shape, 0, FLOAT32), bias, x)))
    return pieces[0][1] if len(pieces) == 1 else assemble(shape, x.dtype, pieces)


def _pool(x: Value, name: str, windows: Sequence[Window], padding_counts: bool) -> Value:
    if len(windows) == 2:
        return pool(x, Pool(name, windows[0], windows[1], padding_counts))
    if len(windows) == 1:
        row = reshape(x, (*x.shape[:2], 1, x.shape[2]))
        return pool(row, Pool(name, Window(1), windows[0], padding_counts)).select(2, 0)
    # A box is pooled one axis after another.
    batch, channels, depth, *rest = x.shape
    inner = _pool(reshape(x, (batch, channels * depth, *rest)), name, windows[1:], padding_counts)
    columns = reshape(inner, (batch, channels, depth, math.prod(inner.shape[2:])))
    y = pool(columns, Pool(name, windows[0], Window(1), padding_counts))
    return reshape(y, y.shape[:3] + inner.shape[2:])


@operator("MaxPool", "AveragePool", "LpPool")
def pool_(site: Site, x: Value) -> Value:
    windows = _windows(site, x, site.get("kernel_shape"))
    for window in windows:
        require(max(window.before, window.after) < window.span, "a window lies wholly in padding.")
    padding_counts = bool(site.get("count_include_pad"))
    for window, length in zip(windows, x.shape[2:]):
        overhangs = (length + window.before + window.after - window.span) % window.stride
        if padding_counts and window.ceil and window.dilation > 1 and overhangs:
            raise UnsupportedError(
                "runtimes disagree on the divisor of a dilated window that hangs over the padding. "
                "Turn off ceil_mode or count_include_pad."
            )
    if site.op == "LpPool":
        powers = power(apply("abs", cast(x, FLOAT32)), site.get("p"))
        return cast(power(_pool(powers, "sum", windows, False), 1 / site.get("p")), x.dtype)
    name = "max" if site.op == "MaxPool" else "mean"
    source = x if is_float(x.dtype) else cast(x, FLOAT32)
    return cast(_pool(source, name, windows, padding_counts), x.dtype)
