"""Convolution in one and two dimensions, with PyTorch's arguments."""

from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32, promote
from gpuact._core.errors import ParameterError, ShapeError
from gpuact._ops.matmul import finish_layer, product
from gpuact._ops.node import Kind, Node, Op, Value, full, make, reshape
from gpuact._ops.pointwise import Activate, require_float
from gpuact._ops.window import Window, require_images


@dataclass(frozen=True)
class Conv(Op):
    """A 2-D convolution in G groups, each with C input channels and M filters.

    The image is (N, G, C, H, W), the weight (G, M, C, kH, kW), and the result (N, G, M, H', W').
    """

    kind = Kind.CONTRACTION
    rows: Window
    columns: Window

    @property
    def label(self) -> str:
        return "conv2d"

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        # Imported here to avoid a cycle: the gradients are themselves built from convolutions.
        from gpuact._ops.conv_gradients import image_gradient, weight_gradient

        x, weight = node.inputs
        if position == 0:
            return image_gradient(grad, weight, self.rows, self.columns, x.shape)
        return weight_gradient(x, grad, self.rows, self.columns)


def convolve(x: Value, weight: Value, rows: Window, columns: Window, groups: int = 1) -> Value:
    """Convolves an (N, C, H, W) image with an (M, C / groups, kH, kW) weight. Returns float32."""
    (batch, _, height, width), (filters, per_group) = x.shape, weight.shape[:2]
    _check_groups("conv2d", x, weight, groups)
    shape = (batch, filters, rows.positions("conv2d", height), columns.positions("conv2d", width))
    if x.size == 0 or weight.size == 0:
        return full(shape, 0, FLOAT32)
    images = reshape(x, (batch, groups, per_group, height, width))
    kernels = reshape(weight, (groups, filters // groups, *weight.shape[1:]))
    return reshape(convolve_groups(images, kernels, rows, columns), shape)


def _check_groups(label: str, x: Value, weight: Value, groups: int) -> None:
    channels, (filters, per_group) = x.shape[1], weight.shape[:2]
    if groups < 1 or filters % groups:
        raise ParameterError(f"{label}: groups={groups} must divide the {filters} output channels.")
    if channels != per_group * groups:
        layout = "(N, C, H, W)" if x.ndim == 4 else "(N, C, L)"
        raise ShapeError(
            f"{label}: x {x.shape} has {channels} channels, but weight {weight.shape} with "
            f"groups={groups} takes {per_group * groups}. The layout is {layout}; "
            "permute channels-last data first."
        )


def check_channel_bias(label: str, bias: Value | None, channels: int) -> None:
    if bias is not None and bias.shape != (channels,):
        raise ShapeError(
            f"{label}: bias has shape {bias.shape}. It must be {(channels,)}, "
            "one value for each output channel."
        )


def convolve_groups(x: Value, weight: Value, rows: Window, columns: Window) -> Value:
    """Convolves operands that have the shapes of `Conv`. A plain 1 × 1 filter becomes a matmul."""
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
    check_channel_bias("conv2d", bias, weight.shape[0])
    rows, columns = (
        _padded(
            "conv2d", Window(weight.shape[2 + axis], stride[axis], dilation[axis]), padding, axis
        )
        for axis in (0, 1)
    )
    y = convolve(x.expand((1,) * (4 - x.ndim) + x.shape), weight, rows, columns, groups)
    per_channel = None if bias is None else reshape(bias, (bias.size, 1, 1))
    y = finish_layer(y, per_channel, activation, promote(x.dtype, weight.dtype))
    return reshape(y, y.shape[4 - x.ndim :])


def conv1d(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: int,
    padding: tuple[int] | str,
    dilation: int,
    groups: int,
) -> Value:
    require_float("conv1d", x, weight, *(() if bias is None else (bias,)))
    if x.ndim not in (2, 3) or weight.ndim != 3:
        raise ShapeError(
            f"conv1d: x has shape {x.shape} and weight {weight.shape}. They must be (N, C, L) or "
            "(C, L), and (out_channels, in_channels / groups, width)."
        )
    signals = x.expand((1,) * (3 - x.ndim) + x.shape)
    _check_groups("conv1d", signals, weight, groups)
    check_channel_bias("conv1d", bias, weight.shape[0])
    window = _padded("conv1d", Window(weight.shape[2], stride, dilation), padding, 0)
    shape = (*x.shape[:-2], weight.shape[0], window.positions("conv1d", x.shape[-1]))
    images, filters = (reshape(v, (*v.shape[:2], 1, v.shape[2])) for v in (signals, weight))
    y = reshape(convolve(images, filters, Window(1), window, groups), shape)
    per_channel = None if bias is None else reshape(bias, (bias.size, 1))
    return finish_layer(y, per_channel, None, promote(x.dtype, weight.dtype))


def _padded(label: str, window: Window, padding: tuple[int, ...] | str, axis: int) -> Window:
    if not isinstance(padding, str):
        return window._replace(before=padding[axis], after=padding[axis])
    if padding == "valid":
        return window
    if padding != "same" or window.stride != 1:
        raise ParameterError(
            f"{label}: padding={padding!r} with stride {window.stride} is not supported. "
            "Pass integers, 'valid', or 'same' with stride 1."
        )
    return window._replace(before=(window.span - 1) // 2, after=window.span // 2)
