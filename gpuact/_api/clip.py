"""`ga.clip`, which is an activation for floats between plain numbers, and takes much else too."""

import numbers
from typing import Any

import numpy as np

from gpuact._api.compile import device_among
from gpuact._api.descriptor import built_in
from gpuact._api.signature import public
from gpuact._api.tensor import ABSENT, Tensor, TensorLike, call_with_scalars, tensor
from gpuact._core.dtypes import FORMATS, DType, is_float
from gpuact._core.errors import DTypeError, ParameterError
from gpuact._ops import elementwise


@public
def clip(
    x: TensorLike,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """minimum(maximum(x, min), max), in the dtype of x. A bound is a number, an array or None.

    >>> ga.clip([0.5, 2.0], max=1).numpy()
    array([0.5, 1. ], dtype=float32)
    >>> ga.clip([1, 5, 9], [2, 2, 2], 6).numpy()
    array([2, 5, 6])
    """
    x = x if isinstance(x, Tensor) else tensor(x, device=device_among([min, max, out]))
    low, high = _plain("min", min), _plain("max", max)
    if not is_float(x.dtype):
        low, high = _whole(low, x.dtype, -1), _whole(high, x.dtype, 1)
    elif _is_parameter(low) and _is_parameter(high):
        return built_in("clip", min=low, max=high)(x, out)
    bounds = [ABSENT if bound is None else bound for bound in (low, high)]
    return call_with_scalars(elementwise.clip, (x, *bounds), out=out)


def _plain(key: str, bound: Any) -> Any:
    """A 0-d array counts as a number."""
    if isinstance(bound, np.ndarray | np.bool_) and bound.ndim == 0:
        bound = bound.item()
    if isinstance(bound, str | complex):
        raise ParameterError(f"clip: {key} must be a number, an array or None, not {bound!r}.")
    return bound


def _is_parameter(bound: Any) -> bool:
    """Whether the activation takes this bound, which it does not if it is NaN."""
    is_number = isinstance(bound, numbers.Real) and not isinstance(bound, bool)
    return bound is None or (is_number and bound == bound)


def _whole(bound: Any, dtype: DType, side: int) -> Any:
    """A bound for integers. One that no element of `dtype` can pass is left out."""
    if not isinstance(bound, numbers.Real):
        return bound
    number: Any = bound
    if number <= FORMATS[dtype].least if side < 0 else number >= FORMATS[dtype].greatest:
        return None
    if not isinstance(bound, numbers.Integral) and not float(bound).is_integer():
        raise DTypeError(
            f"clip: the result is {dtype}, as x is, so a bound cannot be {bound}. "
            "Use a whole number, or convert x with .astype('float32')."
        )
    return int(number)
