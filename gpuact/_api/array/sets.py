"""Functions that find the distinct elements of a tensor, in ascending order.

As the array API standard requires, each NaN is distinct, and −0 equals 0. The size of the result
depends on the data, so these functions wait for the device, and `ga.compile` cannot trace them.
"""

from typing import NamedTuple

from gpuact._api.array.arguments import as_tensor
from gpuact._api.array.sorting import argsort
from gpuact._api.array.statistics import diff
from gpuact._api.positions import flat_positions
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call
from gpuact._core.dtypes import INT64
from gpuact._ops import select
from gpuact._ops.movement import take

__all__ = ["unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAll(NamedTuple):
    """The result of `unique_all`."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """The result of `unique_counts`."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """The result of `unique_inverse`."""

    values: Tensor
    inverse_indices: Tensor


class _Runs:
    """The runs of equal elements in a tensor, once it is flattened and sorted."""

    def __init__(self, label: str, given: TensorLike) -> None:
        x = as_tensor(given)
        flat = x.reshape(x.size)
        self._shape, self._order = x.shape, argsort(flat)
        self._is_start = call(select.starts_of_runs, (flat, self._order))
        advice = f"Use ga.sort, which keeps the shape, or call {label} outside the function."
        self._starts = Tensor(
            *flat_positions(label, (self._is_start._storage, self._is_start._view), advice)
        )
        # The sort is stable, so each run starts with its element's first occurrence.
        self.firsts = call(take, (self._order, self._starts), (0,))
        self.values = call(take, (flat, self.firsts), (0,))

    def counts(self) -> Tensor:
        return diff(self._starts.astype(INT64), append=self._order.size)

    def inverse(self) -> Tensor:
        return call(select.run_of_each, (self._is_start, self._order)).reshape(self._shape)


@public
def unique_values(x: TensorLike, /) -> Tensor:
    """Returns the distinct elements of `x`, in ascending order. Each NaN counts as distinct.

    >>> ga.unique_values([[3, 1], [3, 2]]).numpy()
    array([1, 2, 3])
    """
    return _Runs("unique_values", x).values


@public
def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """Returns `(values, counts)`: the distinct elements of `x`, and how often each occurs.

    >>> ga.unique_counts([3, 1, 3]).counts.numpy()
    array([1, 2])
    """
    runs = _Runs("unique_counts", x)
    return UniqueCounts(runs.values, runs.counts())


@public
def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """Returns `(values, inverse_indices)`: the distinct elements of `x`, and indices into them.

    `values[inverse_indices]` reconstructs `x`.

    >>> ga.unique_inverse([3, 1, 3]).inverse_indices.numpy()
    array([1, 0, 1])
    """
    runs = _Runs("unique_inverse", x)
    return UniqueInverse(runs.values, runs.inverse())


@public
def unique_all(x: TensorLike, /) -> UniqueAll:
    """Returns `(values, indices, inverse_indices, counts)` for the distinct elements of `x`.

    `indices` gives the first occurrence of each value in the flattened `x`. The other results are
    those of `unique_inverse` and `unique_counts`.

    >>> ga.unique_all([3, 1, 3]).indices.numpy()
    array([1, 0])
    """
    runs = _Runs("unique_all", x)
    return UniqueAll(runs.values, runs.firsts, runs.inverse(), runs.counts())
