"""Reductions, running totals and differences.

This module defines `sum`, `min`, `max`, `all` and `any`, which hide Python's built-in functions.
"""

import math
import numbers

from numpy.typing import DTypeLike

from gpuact._api import builders
from gpuact._api.array.arguments import as_flag, as_tensor, reduced_axes
from gpuact._api.signature import public
from gpuact._api.tensor import Axes, Tensor, TensorLike, call, call_with_scalars, optional
from gpuact._core.dtypes import DType, as_dtype
from gpuact._core.errors import ParameterError
from gpuact._ops import reduce, statistics
from gpuact._ops.indexing import as_int, resolve_axis

__all__ = [
    "all",
    "any",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def _chosen(dtype: DTypeLike | None) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


@public
def sum(
    x: TensorLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """Returns the sum over `axis`, or over all axes.

    Integers and bools give int64. float16 gives float16, but is accumulated in float32. If you pass
    `dtype`, the elements are converted to it first.

    >>> ga.sum([[1, 2], [3, 4]], axis=0).numpy()
    array([4, 6])
    """
    x = as_tensor(x)
    options = ("sum", *reduced_axes("sum", x, axis, keepdims), _chosen(dtype))
    return call(statistics.reduction, (x,), options)


@public
def prod(
    x: TensorLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """Returns the product over `axis`, or over all axes. The dtype is chosen as in `sum`.

    >>> ga.prod([2.0, 3.0, 4.0]).item()
    24.0
    """
    x = as_tensor(x)
    options = ("prod", *reduced_axes("prod", x, axis, keepdims), _chosen(dtype))
    return call(statistics.reduction, (x,), options)


@public
def mean(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Returns the mean over `axis`, or over all axes.

    Integers give float32. The mean of no elements is NaN.

    >>> ga.mean([1, 2]).item()
    1.5
    """
    x = as_tensor(x)
    return call(reduce.mean, (x,), reduced_axes("mean", x, axis, keepdims))


@public
def max(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Returns the maximum over `axis`, or over all axes. It is NaN if any element is NaN.

    >>> ga.max([[1, 5], [3, 2]], axis=1).numpy()
    array([5, 3])
    """
    x = as_tensor(x)
    return call(builders.largest, (x,), reduced_axes("max", x, axis, keepdims))


@public
def min(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Returns the minimum over `axis`, or over all axes. It is NaN if any element is NaN.

    >>> ga.min([[1, 5], [3, 2]], axis=1).numpy()
    array([1, 2])
    """
    x = as_tensor(x)
    return call(builders.smallest, (x,), reduced_axes("min", x, axis, keepdims))


def _spread(label: str, x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    axes, keepdims = reduced_axes(label, x, axis, keepdims)
    if not isinstance(correction, numbers.Real):
        raise ParameterError(f"{label}: correction must be a number, not {correction!r}.")
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = count - float(correction)
    divisor = freedom if count and freedom > 0 else math.nan
    return call(statistics.variance, (x,), (axes, keepdims, divisor, label == "std"))


@public
def var(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """Returns the variance over `axis`, or over all axes.

    The sum of squared deviations from the mean is divided by N − `correction`. The result is NaN
    unless that divisor is positive. It stays accurate even when the mean is large.

    >>> ga.var([10001.0, 10003.0], correction=1).item()
    2.0
    """
    return _spread("var", as_tensor(x), axis, correction, keepdims)


@public
def std(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """Returns the standard deviation, which is the square root of `var`.

    Where the result is 0, its gradient is taken to be 0.

    >>> ga.std([1.0, 5.0]).item()
    2.0
    """
    return _spread("std", as_tensor(x), axis, correction, keepdims)


def _cumulative(
    name: str, x: Tensor, axis: int | None, dtype: DTypeLike | None, include_initial: bool
) -> Tensor:
    label = f"cumulative_{name}"
    if axis is None and x.ndim > 1:
        raise ParameterError(f"{label}: shape {x.shape} has more than one axis. Pass axis=.")
    x = x if x.ndim else x.reshape(1)
    along = resolve_axis(label, 0 if axis is None else axis, x.shape)
    has_initial = as_flag(label, "include_initial", include_initial)
    return call(statistics.cumulative, (x,), (name, along, has_initial, _chosen(dtype)))


@public
def cumulative_sum(
    x: TensorLike,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Returns the running sum along `axis`.

    `axis` is required unless `x` is a vector. The dtype is chosen as in `sum`.

    >>> ga.cumulative_sum([1, 2, 3], include_initial=True).numpy()
    array([0, 1, 3, 6])
    """
    return _cumulative("sum", as_tensor(x), axis, dtype, include_initial)


@public
def cumulative_prod(
    x: TensorLike,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Returns the running product along `axis`.

    `axis` is required unless `x` is a vector. The dtype is chosen as in `sum`.

    >>> ga.cumulative_prod([1, 2, 3]).numpy()
    array([1, 2, 6])
    """
    return _cumulative("prod", as_tensor(x), axis, dtype, include_initial)


@public
def all(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Tests whether every element is nonzero, over `axis` or over all axes.

    >>> ga.all([[1, 0], [2, 3]], axis=1).numpy()
    array([False,  True])
    """
    x = as_tensor(x)
    return call(statistics.truth, (x,), ("min", *reduced_axes("all", x, axis, keepdims)))


@public
def any(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Tests whether any element is nonzero, over `axis` or over all axes.

    >>> ga.any([[1, 0], [0, 0]], axis=1).numpy()
    array([ True, False])
    """
    x = as_tensor(x)
    return call(statistics.truth, (x,), ("max", *reduced_axes("any", x, axis, keepdims)))


@public
def diff(
    x: TensorLike,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Returns the differences x[i + 1] − x[i] along `axis`, applied `n` times.

    For bools, the difference is `!=`. `prepend` and `append` are joined to `x` first.

    >>> ga.diff([1, 4, 9], prepend=0).numpy()
    array([1, 3, 5])
    """
    x = as_tensor(x)
    options = (resolve_axis("diff", axis, x.shape), as_int("diff", "n", n))
    if n < 0:
        raise ParameterError(f"diff: n must be 0 or more, not {n}.")
    if n == 0 or (x.shape[axis] == 0 and prepend is None and append is None):
        return x.clone()
    operands = (x, optional(prepend), optional(append))
    return call_with_scalars(statistics.difference, operands, options)
