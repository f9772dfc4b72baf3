"""`ga.clip`.

A float tensor with plain numbers as bounds uses the `clip` activation. Integer tensors, and bounds
that are arrays or NaN, use a general elementwise op.
"""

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
    """Returns minimum(maximum(x, min), max), in the dtype of `x`.

    Each bound is a number, an array, or None for no bound.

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
    """Converts a 0-d array to a Python number, and rejects strings and complex numbers."""
    if isinstance(bound, np.ndarray | np.bool_) and bound.ndim == 0:
        bound = bound.item()
    if isinstance(bound, str | complex):
        raise ParameterError(f"clip: {key} must be a number, an array or None, not {bound!r}.")
    return bound


def _is_parameter(bound: Any) -> bool:
    """Whether the `clip` activation accepts this bound: None, or any number except NaN."""
    is_number = isinstance(bound, numbers.Real) and not isinstance(bound, bool)
    return bound is None or (is_number and bound == bound)


def _whole(bound: Any, dtype: DType, side: int) -> Any:
    """Converts a plain number to a bound for integers. `side` is −1 for `min`, and 1 for `max`.

    Returns None if no value of `dtype` lies beyond the bound, since it then has no effect.
    """
    if not isinstance(bound, numbers.Real):
        return bound
    number: Any = bound
    if number <= FORMATS[dtype].least if side < 0 else number >= FORMATS[dtype].greatest:
        return None
    if not isinstance(bound, numbers.Integral) and not float(bound).is_integer():
        raise DTypeError(
            f"clip: x is {dtype}, so a bound cannot be {bound}. Use a whole number, or convert x "
            "with .astype('float32')."
        )
    return int(number)
