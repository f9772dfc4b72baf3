"""Convolution and pooling. ONNX's attributes become one `Window` for each spatial axis."""

import math
from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._core.launch import ceil_div
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._core.view import Shape
from gpuact._onnx.errors import ModelError, require
from gpuact._onnx.operators.site import Site, operator
from gpuact._onnx.tensors import checked_shape
from gpuact._ops.conv_nd import convolve_nd, convolve_transposed, with_bias
from gpuact._ops.fold import fold, max_pool_indices
from gpuact._ops.interpolate import convolve_deformed
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.pointwise import apply, cast, power
from gpuact._ops.pool import pool_nd
from gpuact._ops.scatter import scatter_along
from gpuact._ops.window import Window


def _per_axis(site: Site, attribute: str, count: int, least: int) -> list[int]:
    numbers: list[int] = site.get(attribute) or [least] * count
    if len(numbers) != count or not all(least <= n <= MAX_ELEMENTS for n in numbers):
        raise ModelError(
            f"{attribute} is {numbers}, but must be {count} numbers, each from {least} to "
            f"{MAX_ELEMENTS:,}."
        )
    return numbers


def _declared_windows(site: Site, shape: Shape, taps: Sequence[int]) -> list[Window]:
    """Returns a window for each spatial axis, padded by `pads` unless `auto_pad` is set.

    `taps` is the size of the kernel along each axis.
    """
    count = len(taps)
    require(
        count and len(shape) == count + 2 and min(taps) > 0,
        f"a kernel of shape {tuple(taps)} does not fit an input of shape {shape}. The kernel "
        "needs one positive size for each input axis after the batch and the channels.",
    )
    require(
        list(taps) == site.get("kernel_shape", list(taps)),
        f"kernel_shape is {site.get('kernel_shape')}, but the weight's kernel has shape "
        f"{list(taps)}.",
    )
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


def windows_for(site: Site, x: Value, taps: Sequence[int]) -> list[Window]:
    windows = _declared_windows(site, x.shape, taps)
    if not _auto_pad(site).startswith("SAME"):
        return [window._replace(ceil=bool(site.get("ceil_mode"))) for window in windows]
    return [
        _padded_by(site, w, max((ceil_div(size, w.stride) - 1) * w.stride + w.span - size, 0))
        for w, size in zip(windows, x.shape[2:])
    ]


@operator("Conv")
def conv(site: Site, x: Value, weight: Value, bias: Value | None = None) -> Value:
    y = convolve_nd(x, weight, windows_for(site, x, weight.shape[2:]), site.get("group"))
    return with_bias(y, bias, x.dtype)


def _transposed_windows(site: Site, x: Value, taps: Shape) -> tuple[list[Window], list[int]]:
    """Returns the windows of the matching forward convolution, and the output's spatial sizes."""
    windows, sizes = _declared_windows(site, x.shape, taps), []
    extras = _per_axis(site, "output_padding", len(taps), 0)
    wanted = site.get("output_shape", [])
    require(
        len(wanted) in (0, len(taps), x.ndim),
        f"output_shape is {wanted}, but must have {len(taps)} or {x.ndim} sizes.",
    )
    for axis, (window, length, extra) in enumerate(zip(windows, x.shape[2:], extras)):
        whole = (length - 1) * window.stride + window.span + extra
        if wanted or _auto_pad(site).startswith("SAME"):
            size = wanted[axis - len(taps)] if wanted else length * window.stride
            if size > whole and not wanted:
                raise UnsupportedError(
                    "runtimes disagree on auto_pad when the stride is longer than the kernel. "
                    "Set the node's output_shape attribute."
                )
            windows[axis] = _padded_by(site, window, max(whole - size, 0))
        else:
            size = whole - window.before - window.after
        require(
            size > 0,
            f"its output would have a size of {size} along axis {axis + 2}. Check its pads and "
            "output_shape.",
        )
        sizes.append(size)
    return windows, sizes


@operator("ConvTranspose")
def conv_transpose(site: Site, x: Value, weight: Value, bias: Value | None = None) -> Value:
    windows, sizes = _transposed_windows(site, x, weight.shape[2:])
    return convolve_transposed(x, weight, bias, windows, sizes, site.get("group"))


@operator("MaxPool", "AveragePool", "LpPool")
def pool_(site: Site, x: Value) -> Value | tuple[Value, Value]:
    windows = windows_for(site, x, site.get("kernel_shape"))
    for window in windows:
        require(
            max(window.before, window.after) < window.span,
            f"its pads of {window.before} and {window.after} must be smaller than the kernel, "
            f"which spans {window.span}. Otherwise a window lies wholly in padding.",
        )
    padding_counts = bool(site.get("count_include_pad"))
    for window, length in zip(windows, x.shape[2:]):
        overhangs = (length + window.before + window.after - window.span) % window.stride
        if padding_counts and window.ceil and window.dilation > 1 and overhangs:
            raise UnsupportedError(
                "runtimes disagree on how to average a dilated window that extends past the "
                "padding. Turn off ceil_mode or count_include_pad."
            )
    if site.op == "LpPool":
        powers = power(apply("abs", cast(x, FLOAT32)), site.get("p"))
        return cast(power(pool_nd(powers, "sum", windows, False), 1 / site.get("p")), x.dtype)
    name = "max" if site.op == "MaxPool" else "mean"
    source = x if is_float(x.dtype) else cast(x, FLOAT32)
    y = pool_nd(source, name, windows, padding_counts)
    if not site.wants(1):
        return cast(y, x.dtype)
    return cast(y, x.dtype), max_pool_indices(source, y, windows, bool(site.get("storage_order")))


@operator("MaxUnpool")
def max_unpool(site: Site, x: Value, indices: Value, given: Value | None = None) -> Value:
    require(
        indices.shape == x.shape,
        f"its indices have shape {indices.shape}, but must have the input's shape, {x.shape}.",
    )
    windows = _declared_windows(site, x.shape, site.get("kernel_shape"))
    sizes = [(n - 1) * w.stride + w.span - w.before - w.after for w, n in zip(windows, x.shape[2:])]
    shape = checked_shape(site.numbers(given) if given else [*x.shape[:2], *sizes])
    require(len(shape) == x.ndim, f"output_shape is {shape}, and must have {x.ndim} sizes.")
    zeros = full((math.prod(shape),), 0, x.dtype)
    site.check_positions(indices, zeros.size, "indices")
    places, values = (reshape(each, (x.size,)) for each in (indices, x))
    return reshape(scatter_along(zeros, places, 0, values), shape)


@operator("Col2Im")
def col2im(site: Site, columns: Value, image_shape: Value, block_shape: Value) -> Value:
    sizes, taps = (checked_shape(site.numbers(each)) for each in (image_shape, block_shape))
    return fold(columns, sizes, _declared_windows(site, (1, 1, *sizes), taps))


@operator("DeformConv")
def deform_conv(
    site: Site,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
) -> Value:
    windows = _declared_windows(site, x.shape, weight.shape[2:])
    groups = site.get("group"), site.get("offset_group")
    return with_bias(convolve_deformed(x, weight, offsets, mask, windows, *groups), bias, x.dtype)
