"""Neural-network layers, and other functions that are not pointwise activations of one tensor."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from gpuact._api import builders
from gpuact._api.descriptor import Activation, as_op
from gpuact._api.index_tensors import check_on_device, host_indices
from gpuact._api.quantized import QuantizedTensor, quantized_linear, quantized_rows
from gpuact._api.signature import public
from gpuact._api.tensor import (
    ABSENT,
    Tensor,
    TensorLike,
    call,
    call_with_scalars,
    optional,
    power,
    tensor,
)
from gpuact._core.errors import DTypeError, ParameterError, ShapeError
from gpuact._core.numbers import fits_float32
from gpuact._ops import activation as activations
from gpuact._ops import conv, movement, normalize, norms, pool
from gpuact._ops import matmul as products
from gpuact._ops.indexing import as_int, as_ints, as_pair
from gpuact._ops.window import Window

Pair: TypeAlias = int | Sequence[int]
Fused: TypeAlias = Activation | str | None


@public
def prelu(x: TensorLike, weight: TensorLike, axis: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Returns x where x > 0, and weight · x elsewhere.

    `weight` holds one value, or one for each index along `axis`.

    >>> ga.prelu([[-1.0, -1.0]], [0.25, 0.5]).numpy()
    array([[-0.25, -0.5 ]], dtype=float32)
    """
    return call(activations.prelu, (x, weight), (as_int("prelu", "axis", axis),), out)


@public
def glu(x: TensorLike, axis: int = -1, *, out: Tensor | None = None) -> Tensor:
    """Splits `x` along `axis` into halves a and b, and returns a · sigmoid(b).

    >>> ga.glu([4.0, 0.0]).item()
    2.0
    """
    return call(activations.gated, (x,), ("glu", as_int("glu", "axis", axis)), out)


@public
def swiglu(x: TensorLike, axis: int = -1, *, out: Tensor | None = None) -> Tensor:
    """Splits `x` along `axis` into halves a and b, and returns silu(a) · b.

    >>> ga.swiglu([100.0, 2.0]).item()
    200.0
    """
    return call(activations.gated, (x,), ("swiglu", as_int("swiglu", "axis", axis)), out)


@public
def geglu(x: TensorLike, axis: int = -1, *, out: Tensor | None = None) -> Tensor:
    """Splits `x` along `axis` into halves a and b, and returns gelu(a) · b.

    >>> ga.geglu([100.0, 2.0]).item()
    200.0
    """
    return call(activations.gated, (x,), ("geglu", as_int("geglu", "axis", axis)), out)


@public
def softmax(x: TensorLike, axis: int = -1, *, out: Tensor | None = None) -> Tensor:
    """Returns exp(x) / sum(exp(x)) along `axis`. Set an element to −inf to mask it out.

    >>> ga.softmax([3.0, -np.inf, 3.0]).numpy()
    array([0.5, 0. , 0.5], dtype=float32)
    """
    return call(normalize.softmax, (x,), (as_int("softmax", "axis", axis), False), out)


@public
def log_softmax(x: TensorLike, axis: int = -1, *, out: Tensor | None = None) -> Tensor:
    """Returns x − log(sum(exp(x))) along `axis`.

    >>> ga.log_softmax([-np.inf, 0.0]).numpy()
    array([-inf,   0.], dtype=float32)
    """
    return call(normalize.softmax, (x,), (as_int("log_softmax", "axis", axis), True), out)


@public
def layer_norm(
    x: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Returns (x − mean) / sqrt(variance + eps) · weight + bias.

    The mean and the variance are taken over the last axes, whose sizes are `normalized_shape`.

    >>> ga.layer_norm([[1.0, 3.0]], 2, eps=0).numpy()
    array([[-1.,  1.]], dtype=float32)
    """
    options = (
        as_ints("layer_norm", "normalized_shape", normalized_shape),
        checked_eps("layer_norm", eps),
    )
    return call(norms.layer_norm, (x, optional(weight), optional(bias)), options)


@public
def rms_norm(
    x: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    eps: float | None = None,
) -> Tensor:
    """Returns x / sqrt(mean(x²) + eps) · weight.

    The mean is taken over the last axes, whose sizes are `normalized_shape`. `eps` defaults to
    2⁻²³, the machine epsilon of float32.

    >>> ga.rms_norm([[2.0, -2.0]], 2, eps=0).numpy()
    array([[ 1., -1.]], dtype=float32)
    """
    shape = as_ints("rms_norm", "normalized_shape", normalized_shape)
    options = (shape, checked_eps("rms_norm", 2.0**-23 if eps is None else eps), False)
    return call(norms.layer_norm, (x, optional(weight), ABSENT), options)


def checked_eps(label: str, eps: float) -> float:
    if not isinstance(eps, numbers.Real) or not 0 <= cast(float, eps) < 2**128:
        raise ParameterError(f"{label}: eps must be a finite number, 0 or more, not {eps!r}.")
    return float(eps)


@public
def pow(x: TensorLike, exponent: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns `x` to the power `exponent`, with broadcasting.

    Where `x` is negative, the exponent must be a whole number, or the result is NaN.

    >>> ga.pow([-2.0, 3.0], 3).numpy()
    array([-8., 27.], dtype=float32)
    """
    return power(x, exponent, out)


@public
def maximum(x: TensorLike, other: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns the elementwise maximum, with broadcasting. It is NaN where either operand is NaN.

    >>> ga.maximum([1.0, 5.0], 2).numpy()
    array([2., 5.], dtype=float32)
    """
    return call_with_scalars(builders.pairwise, _unrounded(x, other), ("maximum",), out)


@public
def minimum(x: TensorLike, other: TensorLike, *, out: Tensor | None = None) -> Tensor:
    """Returns the elementwise minimum, with broadcasting. It is NaN where either operand is NaN.

    >>> ga.minimum([1.0, 5.0], 2).numpy()
    array([1., 2.], dtype=float32)
    """
    return call_with_scalars(builders.pairwise, _unrounded(x, other), ("minimum",), out)


@public
def where(
    condition: TensorLike, x: TensorLike, other: TensorLike, *, out: Tensor | None = None
) -> Tensor:
    """Returns `x` where `condition` is true or nonzero, and `other` elsewhere, with broadcasting.

    >>> x = ga.tensor([-1.0, 2.0])
    >>> ga.where(x > 0, x, 9).numpy()
    array([9., 2.], dtype=float32)
    """
    mask = [condition] if isinstance(condition, numbers.Real) else condition
    operands = (mask, *_unrounded(x, other))
    return call_with_scalars(builders.choose, operands, (mask is not condition,), out)


def _unrounded(x: Any, other: Any) -> tuple[Any, Any]:
    """Makes the result int64 if both operands are plain integers and float32 would round either.

    Two plain numbers otherwise give a float32 result.
    """
    are_integers = isinstance(x, numbers.Integral) and isinstance(other, numbers.Integral)
    if not are_integers or (fits_float32(int(x)) and fits_float32(int(other))):
        return x, other
    if max(abs(int(x)), abs(int(other))) >= 2**63:
        raise DTypeError(
            "One of the two integers is too large for int64, and float32 cannot hold both "
            "exactly. Write it as a float."
        )
    # A plain number adapts to the result's dtype, but an int64 array makes the result int64.
    return np.array(int(x), np.int64), other


@public
def matmul(x: TensorLike, other: TensorLike, activation: Fused = None) -> Tensor:
    """Returns the matrix product of `x` and `other`, with `activation` applied if one is given.

    Vectors and batches of matrices follow NumPy's rules.

    >>> ga.matmul([[1.0, 2.0]], [[3.0], [4.0]]).item()
    11.0
    """
    return call(products.matmul, (x, other), (as_op(activation),))


@public
def linear(
    x: TensorLike,
    weight: TensorLike | QuantizedTensor,
    bias: TensorLike | None = None,
    activation: Fused = None,
) -> Tensor:
    """Returns activation(x · weightᵀ + bias), computed in one dispatch.

    `weight` has the shape (out_features, in_features), and may be the result of `quantize`.

    >>> ga.linear([1.0, 2.0], [[1.0, 1.0], [-1.0, -1.0]], activation="relu").numpy()
    array([3., 0.], dtype=float32)
    """
    if isinstance(weight, QuantizedTensor):
        return quantized_linear(x, weight, bias, as_op(activation))
    return call(products.linear, (x, weight, optional(bias)), (as_op(activation),))


@public
def embedding(ids: TensorLike, weight: TensorLike | QuantizedTensor) -> Tensor:
    """Returns the row of `weight` for each of `ids`.

    An id that is out of range raises an error, as it does in `weight[ids]`.

    >>> ga.embedding([1, 1, 0], [[0.5], [2.0]]).numpy().ravel()
    array([2. , 2. , 0.5], dtype=float32)
    """
    if not isinstance(weight, Tensor | QuantizedTensor):
        weight = tensor(weight, device=ids.device if isinstance(ids, Tensor) else None)
    if len(weight.shape) != 2:
        raise ShapeError(f"embedding: the weight has shape {weight.shape}, not (ids, features).")
    if isinstance(ids, Tensor):
        check_on_device((ids._storage, ids._view), weight.shape[0])
    else:
        ids = host_indices(ids, weight.shape[0])
    if isinstance(weight, QuantizedTensor):
        return quantized_rows(weight, ids)
    return call(movement.take, (weight, ids), (0,))


@public
def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    activation: Fused = None,
) -> Tensor:
    """Applies a 2-D convolution, then the bias and the activation, in one dispatch.

    `x` has the shape (N, C, H, W), and `weight` has the shape (out_channels, C / groups, height,
    width). `padding` is a number, a pair, "valid" or "same".

    >>> ga.conv2d(np.ones((1, 3, 8, 8)), np.ones((4, 3, 3, 3)), stride=2, padding=1).shape
    (1, 4, 4, 4)
    """
    options = (
        as_pair("conv2d", "stride", stride, least=1),
        padding if isinstance(padding, str) else as_pair("conv2d", "padding", padding, least=0),
        as_pair("conv2d", "dilation", dilation, least=1),
        as_int("conv2d", "groups", groups),
        as_op(activation),
    )
    return call(conv.conv2d, (x, weight, optional(bias)), options)


@public
def max_pool2d(
    x: TensorLike,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    *,
    activation: Fused = None,
) -> Tensor:
    """Returns the largest value in each window of `x`, which has the shape (N, C, H, W).

    `stride` defaults to `kernel_size`.

    >>> ga.max_pool2d([[[1.0, 2.0], [3.0, 4.0]]], 2).item()
    4.0
    """
    windows = _windows("max_pool2d", kernel_size, stride, padding, dilation, ceil_mode)
    return call(pool.pool2d, (x,), (pool.Pool("max", *windows), None, as_op(activation)))


@public
def avg_pool2d(
    x: TensorLike,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    activation: Fused = None,
) -> Tensor:
    """Returns the mean of each window of `x`, which has the shape (N, C, H, W).

    `stride` defaults to `kernel_size`.

    >>> ga.avg_pool2d([[[1.0, 2.0], [3.0, 4.0]]], 2).item()
    2.5
    """
    rows, columns = _windows("avg_pool2d", kernel_size, stride, padding, 1, ceil_mode)
    divisor = divisor_override
    if divisor is not None and not as_int("avg_pool2d", "divisor_override", divisor):
        raise ParameterError("avg_pool2d: divisor_override must not be 0. Pass None for the mean.")
    op = pool.Pool("sum" if divisor else "mean", rows, columns, bool(count_include_pad))
    return call(pool.pool2d, (x,), (op, divisor and float(divisor), as_op(activation)))


def _windows(
    label: str, size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil: bool
) -> tuple[Window, Window]:
    taps = as_pair(label, "kernel_size", size, least=1)
    strides = taps if stride is None else as_pair(label, "stride", stride, least=1)
    dilations = as_pair(label, "dilation", dilation, least=1)
    pads = as_pair(label, "padding", padding, least=0)
    rows, columns = (
        Window(*axis, bool(ceil)) for axis in zip(taps, strides, dilations, pads, pads)
    )
    return rows, columns
