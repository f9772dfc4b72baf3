"""Functions that find indices: of extremes, of nonzero elements, and in a sorted vector."""

from typing import Literal

from gpuact._api.array.arguments import as_flag, as_tensor, reduced_axes
from gpuact._api.positions import positions
from gpuact._api.signature import public
from gpuact._api.tensor import Axes, Tensor, TensorLike, call, call_with_scalars
from gpuact._core.errors import ParameterError, ShapeError
from gpuact._ops import search, statistics
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.node import Value, reshape
from gpuact._ops.reduce import arg_extreme, require_elements

__all__ = ["argmax", "argmin", "count_nonzero", "nonzero", "searchsorted"]


def _index_of_extreme(x: Value, name: str, axis: int | None, keepdims: bool) -> Value:
    if axis is None:
        found = arg_extreme(name, reshape(x, (x.size,)), 0)
        return reshape(found, (1,) * x.ndim if keepdims else ())
    found = arg_extreme(name, x, axis)
    return found if keepdims else found.select(axis, 0)


def _arg(name: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    label = f"arg{name}"
    axis = None if axis is None else resolve_axis(label, axis, x.shape)
    require_elements(label, x.shape, range(x.ndim) if axis is None else (axis,))
    return call(_index_of_extreme, (x,), (name, axis, as_flag(label, "keepdims", keepdims)))


@public
def argmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Returns the index of the first maximum along `axis`, or in the flattened tensor.

    If there is a NaN, it counts as the maximum.

    >>> ga.argmax([[1, 7, 7], [9, 2, 3]], axis=1).numpy()
    array([1, 0])
    """
    return _arg("max", as_tensor(x), axis, keepdims)


@public
def argmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Returns the index of the first minimum along `axis`, or in the flattened tensor.

    If there is a NaN, it counts as the minimum.

    >>> ga.argmin([[4, 7], [2, 3]]).item()
    2
    """
    return _arg("min", as_tensor(x), axis, keepdims)


@public
def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Counts the nonzero elements over `axis`, or over all axes.

    >>> ga.count_nonzero([0.0, 2.0, np.nan]).item()
    2
    """
    x = as_tensor(x)
    return call(statistics.count_nonzero, (x,), reduced_axes("count_nonzero", x, axis, keepdims))


@public
def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """Returns the indices of the nonzero elements in row-major order, as one tensor for each axis.

    The size of the result depends on the data, so the call waits for the device, and `ga.compile`
    cannot trace it.

    >>> [indices.numpy() for indices in ga.nonzero([[0, 5], [6, 0]])]
    [array([0, 1]), array([1, 0])]
    """
    x = as_tensor(x)
    if x.ndim == 0:
        raise ShapeError("nonzero: a 0-d tensor has no indices. Use x.reshape(1) first.")
    return tuple(Tensor(*each) for each in positions("nonzero", (x._storage, x._view)))


@public
def searchsorted(
    x1: TensorLike,
    x2: TensorLike,
    /,
    side: Literal["left", "right"] = "left",
    *,
    sorter: TensorLike | None = None,
) -> Tensor:
    """Returns the index at which to insert each element of `x2` to keep the vector `x1` sorted.

    `x1` must be in ascending order, with NaN last, unless you pass the indices that sort it as
    `sorter`. With `side="left"`, an element goes before any equal elements. With "right", it goes
    after them.

    >>> ga.searchsorted([1, 3, 3, 8], [3, 9], side="right").numpy()
    array([3, 4])
    """
    x1 = as_tensor(x1, like=x2)
    if x1.ndim != 1:
        raise ShapeError(f"searchsorted: x1 has shape {x1.shape}. It must be a vector.")
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ParameterError(f"searchsorted: side must be 'left' or 'right', not {side!r}.")
    if sorter is not None:
        order = as_tensor(sorter, like=x1)
        if order.shape != x1.shape or order.dtype.kind not in "iu":
            raise ParameterError(
                f"searchsorted: sorter is {order.dtype} of shape {order.shape}. It must be "
                f"integers of shape {x1.shape}, such as ga.argsort(x1)."
            )
        x1 = x1[order]
    return call_with_scalars(search.count_before, (x1, x2), (side == "right",))
