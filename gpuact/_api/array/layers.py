"""The layers that are imported on first use. The others are in `_api/functions.py`.

`pad` has NumPy's signature, and the rest have PyTorch's.
"""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpuact._api.array.arguments import as_tensor
from gpuact._api.functions import Pair, checked_eps
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call, call_with_scalars, optional
from gpuact._core.dtypes import UINT8, is_float
from gpuact._core.errors import DTypeError, ParameterError, ShapeError
from gpuact._core.view import Shape
from gpuact._ops import conv, conv_transpose, norms, upsample
from gpuact._ops import pad as padding_ops
from gpuact._ops.indexing import as_int, as_ints, as_pair, resolve_axis
from gpuact._ops.node import Value, check_size, copy, full, reshape
from gpuact._ops.pointwise import cast, require_float
from gpuact._ops.upsample import Stretch, Taps

__all__ = ["conv1d", "conv_transpose2d", "group_norm", "interpolate", "pad"]

Widths: TypeAlias = tuple[tuple[int, int], ...]

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
_PAD_MODES_OF_PYTORCH = {"replicate": "edge", "circular": "wrap"}
# For each mode of `interpolate`, the numbers of axes that its input may have.
_RANKS = {
    "nearest": (3, 4, 5),
    "nearest-exact": (3, 4, 5),
    "area": (3, 4, 5),
    "linear": (3,),
    "bilinear": (4,),
    "bicubic": (4,),
    "lanczos": (4,),
    "trilinear": (5,),
}
_LAYOUTS = {3: "(N, C, L)", 4: "(N, C, H, W)", 5: "(N, C, D, H, W)"}


@public
def conv1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Applies a 1-D convolution and adds the bias, in one dispatch.

    `input` has the shape (N, C, L), and `weight` has the shape (out_channels, C / groups, width).
    `padding` is a number, "valid" or "same".

    >>> ga.conv1d([[1.0, 2.0, 4.0]], [[[-1.0, 1.0]]]).numpy()
    array([[1., 2.]], dtype=float32)
    """
    options = (
        _one_size("stride", stride, least=1),
        padding if isinstance(padding, str) else (_one_size("padding", padding, least=0),),
        _one_size("dilation", dilation, least=1),
        as_int("conv1d", "groups", groups),
    )
    return call(conv.conv1d, (input, weight, optional(bias)), options)


def _one_size(name: str, value: Any, least: int) -> int:
    sizes = as_ints("conv1d", name, value)
    if len(sizes) != 1 or not least <= sizes[0] < 2**30:
        raise ParameterError(
            f"conv1d: {name} must be one integer from {least} to 2**30 - 1, not {value!r}."
        )
    return sizes[0]


@public
def conv_transpose2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    """Applies a transposed 2-D convolution, the gradient of `conv2d` with respect to its input.

    `weight` has the shape (C, out_channels / groups, height, width). A strided `conv2d` gives the
    same output size for several input sizes, so the size of this result is ambiguous.
    `output_padding` chooses it, by adding rows and columns at the end.

    >>> ga.conv_transpose2d(np.ones((1, 3, 8, 8)), np.ones((3, 4, 2, 2)), stride=2).shape
    (1, 4, 16, 16)
    """
    label = "conv_transpose2d"
    options = (
        as_pair(label, "stride", stride, least=1),
        as_pair(label, "padding", padding, least=0),
        as_pair(label, "output_padding", output_padding, least=0),
        as_int(label, "groups", groups),
        as_pair(label, "dilation", dilation, least=1),
    )
    return call(conv_transpose.conv_transpose2d, (input, weight, optional(bias)), options)


@public
def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each group of channels to mean 0 and variance 1, then applies `weight` and `bias`.

    `input` has the shape (N, C, …). `weight` and `bias` have one value for each channel.

    >>> ga.group_norm([[1.0, 3.0, 20.0, 10.0]], 2, eps=0).numpy()
    array([[-1.,  1.,  1., -1.]], dtype=float32)
    """
    options = (as_int("group_norm", "num_groups", num_groups), checked_eps("group_norm", eps))
    return call(_group_norm, (input, optional(weight), optional(bias)), options)


def _group_norm(
    x: Value, weight: Value | None, bias: Value | None, groups: int, eps: float
) -> Value:
    if x.ndim < 2:
        raise ShapeError(f"group_norm: input has shape {x.shape}. It must be (N, C, ...).")
    require_float("group_norm", *(value for value in (x, weight, bias) if value is not None))
    for name, value in (("weight", weight), ("bias", bias)):
        if value is not None and value.shape != x.shape[1:2]:
            raise ShapeError(
                f"group_norm: {name} has shape {value.shape}. It must be {x.shape[1:2]}, "
                "one value for each channel."
            )
    return norms.group_norm(x, groups, weight, bias, eps)


@public
def interpolate(
    input: TensorLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the spatial axes of `input` to `size` or by `scale_factor`, as PyTorch does.

    `input` has the axes (N, C) and then one to three spatial axes. `mode` is "nearest",
    "nearest-exact", "area", "linear", "bilinear", "bicubic", "lanczos" or "trilinear". The two
    nearest modes accept any dtype, and the others need floats or uint8.

    >>> ga.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear").numpy()
    array([[[0., 1., 3., 4.]]], dtype=float32)
    """
    x = as_tensor(input)
    _check_mode(x, mode, align_corners, antialias)
    if size is not None and recompute_scale_factor:
        raise ParameterError(
            "interpolate: recompute_scale_factor applies only to scale_factor. Leave it out when "
            "you give a size."
        )
    axes = _stretches(x.shape, size, scale_factor, bool(recompute_scale_factor))
    check_size("interpolate", (*x.shape[:2], *(axis.size for axis in axes)))
    tables: list[Any] = []
    steps = []
    # The axes are resized one at a time, those that shrink first. No intermediate result is then
    # larger than the larger of the input and the output.
    for index, axis in sorted(enumerate(axes, 2), key=lambda item: item[1].size / item[1].length):
        taps = _taps(axis, mode, bool(align_corners), bool(antialias))
        times = upsample.repeats_in(taps, axis.length)
        # An axis that only repeats each element a whole number of times needs no tables.
        tables += [optional(None if times else table) for table in taps]
        steps.append((index, times))
    return call(upsample.resample, (x, *tables), (tuple(steps),))


def _check_mode(x: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if not isinstance(mode, str) or mode not in _RANKS:
        raise ParameterError(f"interpolate: mode is {mode!r}. Use one of {', '.join(_RANKS)}.")
    if x.ndim not in _RANKS[mode]:
        layouts = " or ".join(_LAYOUTS[rank] for rank in _RANKS[mode])
        raise ShapeError(f"interpolate: input has shape {x.shape}, and {mode!r} takes {layouts}.")
    copies = mode.startswith("nearest")
    if not (copies or is_float(x.dtype) or x.dtype == UINT8):
        raise DTypeError(
            f"interpolate: {mode!r} takes floats or uint8, not {x.dtype}. "
            "Convert it with .astype('float32')."
        )
    if align_corners is not None and (copies or mode == "area"):
        raise ParameterError(
            f"interpolate: align_corners does not apply to the mode {mode!r}. Leave it at None."
        )
    if antialias and mode not in ("bilinear", "bicubic", "lanczos"):
        raise ParameterError(
            f"interpolate: antialias is for 'bilinear', 'bicubic' and 'lanczos', not {mode!r}."
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ParameterError("interpolate: 'lanczos' needs antialias=True, and no align_corners.")


def _stretches(shape: Shape, size: Any, scale_factor: Any, recompute: bool) -> list[Stretch]:
    lengths = shape[2:]
    if (size is None) == (scale_factor is None):
        raise ParameterError("interpolate: give either size or scale_factor, and not both.")
    name, given = ("size", size) if scale_factor is None else ("scale_factor", scale_factor)
    is_many = isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0
    each = tuple(given) if is_many else (given,) * len(lengths)
    if len(each) != len(lengths):
        raise ShapeError(
            f"interpolate: {name} is {given}, but shape {shape} has {len(lengths)} axes after "
            "(N, C). Give one number, or one for each of those axes."
        )
    if scale_factor is None:
        sizes = as_ints("interpolate", "size", each)
    elif all(isinstance(scale, numbers.Real) and 0 < float(scale) < 2**63 for scale in each):
        sizes = tuple(math.floor(length * float(scale)) for length, scale in zip(lengths, each))
    else:
        raise ParameterError(
            f"interpolate: scale_factor must be finite and above 0, not {given!r}."
        )
    if min(*lengths, *sizes) < 1:
        raise ShapeError(
            f"interpolate: cannot resize {lengths} to {sizes}. Each must be 1 or more."
        )
    if scale_factor is None or recompute:
        return [Stretch(length, new, length / new) for length, new in zip(lengths, sizes)]
    return [Stretch(old, new, 1 / float(scale)) for old, new, scale in zip(lengths, sizes, each)]


def _taps(axis: Stretch, mode: str, align_corners: bool, antialias: bool) -> Taps:
    """Returns the input indices and weights that make each output element along one axis."""
    if mode.startswith("nearest"):
        return upsample.nearest_taps(axis, is_exact=mode == "nearest-exact")
    if axis.size == axis.length and (mode != "bicubic" or antialias or axis.step == 1):
        return Taps(np.arange(axis.size)[None])
    if mode == "area":
        return upsample.area_taps(axis)
    return upsample.filter_taps(axis, mode, align_corners, antialias)


@public
def pad(
    array: TensorLike,
    pad_width: ArrayLike | Mapping[int, int | tuple[int, int]],
    mode: str = "constant",
    constant_values: TensorLike = 0,
) -> Tensor:
    """Adds elements before and after each axis, as `np.pad` does.

    `pad_width` is a number, a pair (before, after), a pair for each axis, or a dict that maps axes
    to numbers or pairs. `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".

    >>> ga.pad([1, 2, 3], (2, 1), mode="reflect").numpy()
    array([3, 2, 1, 2, 3, 2])
    """
    if not isinstance(mode, str) or mode not in _PAD_MODES:
        ours = _PAD_MODES_OF_PYTORCH.get(str(mode))
        advice = f"NumPy calls that {ours!r}." if ours else f"Use one of {', '.join(_PAD_MODES)}."
        raise ParameterError(f"pad: there is no mode {mode!r}. {advice}")
    x = as_tensor(array)
    widths = _widths(pad_width, x.shape)
    fillers = _fillers(constant_values, x.ndim)
    if mode == "constant":
        return call_with_scalars(_pad_with_constants, (x, *fillers), (widths,))
    if any(isinstance(filler, Tensor) or filler != 0 for filler in fillers):
        raise ParameterError(f"pad: constant_values is for the mode 'constant', not for {mode!r}.")
    return call(_pad_from_edges, (x,), (widths, mode))


def _in_pairs(name: str, given: Any, ndim: int) -> list[list[Any]]:
    """Broadcasts `given` to a pair (before, after) for each axis.

    It uses the dtype `object`, so that NumPy does not round large Python integers.
    """
    try:
        pairs: list[list[Any]] = np.broadcast_to(np.array(given, object), (ndim, 2)).tolist()
    except ValueError:
        raise ShapeError(
            f"pad: {name} is {given!r}. For {ndim} axes it must be a number, (before, after), or "
            f"such a pair for each axis.{_advice_on_flat_widths(name, given, ndim)}"
        ) from None
    return pairs


def _advice_on_flat_widths(name: str, given: Any, ndim: int) -> str:
    is_flat = isinstance(given, Sequence) and all(isinstance(n, numbers.Integral) for n in given)
    if name != "pad_width" or not is_flat or len(given) % 2 or not 0 < len(given) <= 2 * ndim:
        return ""
    pairs = list(zip(given[::2], given[1::2]))[::-1]
    fixed = ((0, 0),) * (ndim - len(pairs)) + tuple(pairs)
    return f" If that is PyTorch's flat form, which starts at the last axis, write {fixed}."


def _widths(pad_width: Any, shape: Shape) -> Widths:
    if isinstance(pad_width, Mapping):
        pairs = [[0, 0] for _ in shape]
        for axis, width in pad_width.items():
            (pairs[resolve_axis("pad", axis, shape)],) = _in_pairs("a width", width, 1)
    else:
        pairs = _in_pairs("pad_width", pad_width, len(shape))
    widths = tuple((as_int("pad", "a width", a), as_int("pad", "a width", b)) for a, b in pairs)
    if any(min(pair) < 0 for pair in widths):
        raise ParameterError(f"pad: pad_width {pad_width} is negative. To crop, take a slice.")
    check_size("pad", tuple(size + sum(pair) for size, pair in zip(shape, widths)))
    return widths


def _fillers(given: Any, ndim: int) -> list[Any]:
    """Returns the padding values: a single one, or a before and an after value for each axis."""
    if isinstance(given, Tensor):
        if given.size != 1:
            raise ShapeError(
                f"pad: constant_values is a tensor of shape {given.shape}, but a tensor must be "
                "one number. Pass several values as a list."
            )
        return [given]
    is_one = np.ndim(np.array(given, object)) == 0
    pairs = [[given]] if is_one else _in_pairs("constant_values", given, ndim)
    fillers = [x.item() if isinstance(x, np.generic | np.ndarray) else x for p in pairs for x in p]
    if not all(isinstance(filler, numbers.Real) for filler in fillers):
        raise DTypeError(f"pad: constant_values must be real numbers, not {given!r}.")
    return fillers


def _pad_with_constants(x: Value, *fillers_and_widths: Any) -> Value:
    *given, widths = fillers_and_widths
    fillers = [
        cast(reshape(n, ()), x.dtype) if isinstance(n, Value) else full((), n, x.dtype, "pad")
        for n in given
    ]
    y = x
    if len(fillers) == 1:
        y = padding_ops.pad(x, dict(enumerate(widths)), fillers[0])
    else:
        # As in NumPy, where the padding of two axes meets, the later axis's value wins.
        for axis, (before, after) in enumerate(widths):
            y = padding_ops.pad(y, {axis: (before, 0)}, fillers[2 * axis])
            y = padding_ops.pad(y, {axis: (0, after)}, fillers[2 * axis + 1])
    return y if x.size and y.node is not x.node else copy(y)


def _pad_from_edges(x: Value, widths: Widths, mode: str) -> Value:
    y = x
    for axis, (before, after) in enumerate(widths):
        if before or after:
            y = padding_ops.extend(y, axis, before, after, mode)
    return copy(y) if y.node is x.node else y
