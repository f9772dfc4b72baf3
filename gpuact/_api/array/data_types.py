"""Functions that convert between dtypes, and that describe them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpuact._api.array.arguments import as_tensor
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike
from gpuact._core.dtypes import BOOL, FLOAT32, INT64, DType, as_dtype, is_float, promote
from gpuact._core.errors import DTypeError, ParameterError
from gpuact._runtime.device import Device

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

Kind: TypeAlias = DType | str | tuple[DType | str, ...]

# Maps each kind of dtype in the array API standard to its letters in NumPy's `dtype.kind`.
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


@public
def astype(
    x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device | None = None
) -> Tensor:
    """Returns a copy of `x`, converted to `dtype`.

    With `copy=False`, a tensor that needs no conversion is returned as it is.

    >>> ga.astype([1.9, -1.9], ga.int8).tolist()
    [1, -1]
    """
    x = as_tensor(x, device)
    converted = x.astype(dtype) if copy or as_dtype(dtype) != x.dtype else x
    return converted if device is None else converted.to_device(device)


@public
def result_type(*arrays_and_dtypes: Tensor | DTypeLike | float) -> DType:
    """Returns the dtype that arithmetic on these tensors, dtypes and numbers would give.

    A Python number takes the dtype of the other operands, with two exceptions: a float turns
    integers and bools into float32, and an int turns bools into int64.

    >>> ga.result_type(ga.int8, ga.uint8, 1)
    dtype('int16')
    """
    if not arrays_and_dtypes:
        raise ParameterError("result_type: give at least one tensor or dtype.")
    numbers = {type(x) for x in arrays_and_dtypes} & {bool, int, float}
    others = (_dtype_of(x) for x in arrays_and_dtypes if type(x) not in numbers)
    # float64 data becomes float32 on a device.
    common = promote(BOOL, *(FLOAT32 if x == np.float64 else as_dtype(x) for x in others))
    if float in numbers and not is_float(common):
        return FLOAT32
    return INT64 if int in numbers and common == BOOL else common


@public
def can_cast(from_: Tensor | DTypeLike, to: DTypeLike, /) -> bool:
    """Tests whether the dtype `to` can hold every value of the dtype `from_`.

    >>> ga.can_cast(ga.int32, ga.float32)
    False
    """
    return bool(np.can_cast(_dtype_of(from_), _dtype_of(to)))


@public
def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Tests whether `dtype` matches `kind`.

    `kind` is a dtype, the name of a category such as "integral", or a tuple of these. A tuple
    matches if any of its items does.

    >>> ga.isdtype(ga.float16, ("integral", "real floating"))
    True
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return _dtype_of(dtype) == _dtype_of(kind)
    if kind not in _KINDS:
        raise ParameterError(
            f"isdtype: {kind!r} is not a kind of dtype. Use one of {list(_KINDS)}."
        )
    return _dtype_of(dtype).kind in _KINDS[kind]


@public
def finfo(type: Tensor | DTypeLike, /) -> FloatInfo:
    """Returns the limits of a float dtype: `bits`, `eps`, `max`, `min` and `smallest_normal`.

    >>> ga.finfo(ga.float16).max
    65504.0
    """
    if not isdtype(dtype := _dtype_of(type), ("real floating", "complex floating")):
        raise DTypeError(f"finfo: {dtype} is not a float type. Use ga.iinfo for integers.")
    info = np.finfo(dtype)
    eps, most, least, normal = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, eps, most, least, normal, info.dtype)


@public
def iinfo(type: Tensor | DTypeLike, /) -> IntegerInfo:
    """Returns the limits of an integer dtype: `bits`, `max` and `min`.

    >>> ga.iinfo(ga.int8).min
    -128
    """
    if not isdtype(dtype := _dtype_of(type), "integral"):
        raise DTypeError(f"iinfo: {dtype} is not an integer type. Use ga.finfo for floats.")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def _dtype_of(x: Any) -> DType:
    """Returns an array's dtype, or `x` as a dtype, even if tensors do not support that dtype."""
    try:
        found: DType = np.dtype(x if isinstance(x, type) else getattr(x, "dtype", x))
    except (TypeError, ValueError):
        raise DTypeError(f"{x!r} is not a dtype. Use one such as ga.float32.") from None
    return found
