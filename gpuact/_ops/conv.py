"""Two-dimensional convolution."""

from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32, promote
from gpuact._core.errors import ParameterError, ShapeError
from gpuact._ops.matmul import finish_layer, product
from gpuact._ops.node import Kind, Op, Value, full, make, reshape
from gpuact._ops.pointwise import Activate, require_float
from gpuact._ops.window import Window, require_images


@dataclass(frozen=True)
class Conv(Op):
    """(N, G, C, H, W) by (G, M, C, taps, taps) gives (N, G, M, H', W'), for G groups."""

    kind = Kind.CONTRACTION
    rows: Window
    columns: Window

    @property
    def label(self) -> str:
        return "conv2d"


def convolve(x: Value, weight: Value, rows: Window, columns: Window, groups: int = 1) -> Value:
    """(N, C, H, W) by (M, C / groups, taps, taps), as float32."""
    (batch, channels, height, width), (filters, per_group) = x.shape, weight.shape[:2]
    if groups < 1 or filters % groups:
        raise ParameterError(f"conv2d: groups={groups} must divide the {filters} output channels.")
    if channels != per_group * groups:
        raise ShapeError(
            f"conv2d: x {x.shape} has {channels} channels, but weight {weight.shape} with "
            f"groups={groups} takes {per_group * groups}. The layout is (N, C, H, W); "
            "permute channels-last data first."
        )
    shape = (batch, filters, rows.positions("conv2d", height), columns.positions("conv2d", width))
    if x.size == 0 or weight.size == 0:
        return full(shape, 0, FLOAT32)
    images = reshape(x, (batch, groups, per_group, height, width))
    kernels = reshape(weight, (groups, filters // groups, *weight.shape[1:]))
    return reshape(convolve_groups(images, kernels, rows, columns), shape)


def convolve_groups(x: Value, weight: Value, rows: Window, columns: Window) -> Value:
    """With the shapes of `Conv`. A window of one tap is a plain product."""
    batch, groups, channels, height, width = x.shape
    plane = (rows.positions("conv2d", height), columns.positions("conv2d", width))
    shape = (batch, *weight.shape[:2], *plane)
    pixels = x.view.reshape((batch, groups, channels, height * width))
    if rows == columns == Window(1) and pixels:
        return reshape(product(reshape(weight, weight.shape[:3]), Value(x.node, pixels)), shape)
    return make(Conv(rows, columns), (x, weight), shape, FLOAT32)


def conv2d(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: tuple[int, int],
    padding: tuple[int, int] | str,
    dilation: tuple[int, int],
    groups: int,
    activation: Activate | None,
) -> Value:
    require_float("conv2d", x, weight, *(() if bias is None else (bias,)))
    require_images("conv2d", x)
    if weight.ndim != 4:
        raise ShapeError(
            f"conv2d: weight has shape {weight.shape}. "
            "It must be (out_channels, in_channels / groups, height, width)."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(
            f"conv2d: bias has shape {bias.shape}. It must be {weight.shape[:1]}, "
            "one value for each output channel."
        )
    rows, columns = (
        _padded(Window(weight.shape[2 + axis], stride[axis], dilation[axis]), padding, axis)
        for axis in (0, 1)
    )
    y = convolve(x.expand((1,) * (4 - x.ndim) + x.shape), weight, rows, columns, groups)
    per_channel = None if bias is None else reshape(bias, (bias.size, 1, 1))
    y = finish_layer(y, per_channel, activation, promote(x.dtype, weight.dtype))
    return reshape(y, y.shape[4 - x.ndim :])


def _padded(window: Window, padding: tuple[int, int] | str, axis: int) -> Window:
    if not isinstance(padding, str):
        return window._replace(before=padding[axis], after=padding[axis])
    if padding == "valid":
        return window
    if padding != "same" or window.stride != 1:
        raise ParameterError(
            f"conv2d: padding={padding!r} with stride {window.stride} is not supported. "
            "Pass integers, 'valid', or 'same' with stride 1."
        )
    return window._replace(before=(window.span - 1) // 2, after=window.span // 2)
