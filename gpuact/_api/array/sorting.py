"""Sorting and top-k. NaN counts as larger than any number."""

from typing import NamedTuple

from gpuact._api.array.arguments import as_flag, as_tensor
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call
from gpuact._core.errors import ParameterError
from gpuact._ops.indexing import as_int, resolve_axis
from gpuact._ops.movement import take_along
from gpuact._ops.node import Value
from gpuact._ops.sort import top_k

__all__ = ["argsort", "sort", "topk"]


class TopK(NamedTuple):
    """The result of `topk`."""

    values: Tensor
    indices: Tensor


def _first_values(x: Value, k: int, axis: int, largest: bool) -> Value:
    return top_k(x, k, axis, largest)[0]


def _first_indices(x: Value, k: int, axis: int, largest: bool) -> Value:
    return top_k(x, k, axis, largest)[1]


def _whole_axis(
    label: str, x: Tensor, axis: int, descending: bool, stable: bool
) -> tuple[int, int, bool]:
    """Checks a sort's arguments, and returns the options for a top-k that keeps the whole axis."""
    along = resolve_axis(label, axis, x.shape)
    as_flag(label, "stable", stable)
    return x.shape[along], along, as_flag(label, "descending", descending)


@public
def sort(
    x: TensorLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """Returns a copy of `x`, sorted along `axis`.

    NaN comes last, or first if `descending`. The sort is always stable.

    >>> ga.sort([3.0, np.nan, 1.0]).numpy()
    array([ 1.,  3., nan], dtype=float32)
    """
    x = as_tensor(x)
    return call(_first_values, (x,), _whole_axis("sort", x, axis, descending, stable))


@public
def argsort(
    x: TensorLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """Returns the indices that sort `x` along `axis`. Equal elements keep their order.

    >>> ga.argsort([5, 9, 5], descending=True).numpy()
    array([1, 0, 2])
    """
    x = as_tensor(x)
    return call(_first_indices, (x,), _whole_axis("argsort", x, axis, descending, stable))


@public
def topk(
    input: TensorLike, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> TopK:
    """Returns `(values, indices)` of the `k` largest elements along `dim`, as PyTorch does.

    With `largest=False`, it returns the smallest. The results are always sorted, and equal elements
    keep their order.

    >>> best = ga.topk([2.0, 7.0, 5.0], 2)
    >>> best.values.numpy(), best.indices.numpy()
    (array([7., 5.], dtype=float32), array([1, 2]))
    """
    x = as_tensor(input)
    axis, count = resolve_axis("topk", dim, x.shape), as_int("topk", "k", k)
    if not 0 <= count <= x.shape[axis]:
        raise ParameterError(
            f"topk: k is {k}, and axis {dim} of shape {x.shape} has {x.shape[axis]} elements. "
            f"Use a k from 0 to {x.shape[axis]}."
        )
    as_flag("topk", "sorted", sorted)
    indices = call(_first_indices, (x,), (count, axis, as_flag("topk", "largest", largest)))
    return TopK(call(take_along, (x, indices), (axis,)), indices)
