"""Tensor products and the matrix transpose. `matmul` is in `_api/functions.py`."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from gpuact._api.array.arguments import as_tensor, as_tensors
from gpuact._api.array.manipulation import moveaxis
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call
from gpuact._core.dtypes import promote, register_dtype
from gpuact._core.errors import DTypeError, ShapeError
from gpuact._ops import einsum as summation
from gpuact._ops.indexing import resolve_axes, resolve_axis
from gpuact._ops.matmul import of_one_kind
from gpuact._ops.node import Value
from gpuact._ops.pointwise import apply, cast, clone
from gpuact._ops.reduce import accumulate

__all__ = ["einsum", "matrix_transpose", "tensordot", "vecdot"]


@public
def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Returns a view with the last two axes swapped.

    >>> ga.matrix_transpose([[1, 2]]).tolist()
    [[1], [2]]
    """
    return as_tensor(x).mT


@public
def einsum(subscripts: str, /, *operands: TensorLike, optimize: bool | str = True) -> Tensor:
    """Computes an Einstein summation, as `np.einsum` does.

    `optimize` is ignored: gpuact always chooses the order of the products itself.

    >>> ga.einsum("ij,j->i", [[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    if not isinstance(subscripts, str):
        raise DTypeError("einsum: takes an equation such as 'ij,jk->ik', and then the operands.")
    return call(_einsum, as_tensors("einsum", operands), (subscripts,))


@public
def tensordot(
    x1: TensorLike, x2: TensorLike, /, axes: int | Sequence[int | Sequence[int]] = 2
) -> Tensor:
    """Multiplies two tensors and sums over the given axes, as `np.tensordot` does.

    If `axes` is an integer n, the sum is over the last n axes of `x1` and the first n axes of `x2`.
    Otherwise, `axes` is a pair of lists, with the axes of each tensor.

    >>> ga.tensordot([[1, 2]], [[3, 4]]).item()
    11
    """
    a, b = as_tensors("tensordot", (x1, x2))
    if isinstance(axes, numbers.Integral) and int(axes) >= 0:
        axes = (range(-int(axes), 0), range(int(axes)))
    if not isinstance(axes, Sequence) or len(axes) != 2:
        raise ShapeError(
            f"tensordot: axes is {axes!r}. Give the number of axes to sum over, or a list of axes "
            "for each of the two tensors."
        )
    left, right = (resolve_axes("tensordot", each, x.shape) for each, x in zip(axes, (a, b)))
    summed = [a.shape[axis] for axis in left]
    if summed != [b.shape[axis] for axis in right]:
        raise ShapeError(
            f"tensordot: axes {left} of shape {a.shape} must have the sizes of axes {right} of "
            f"shape {b.shape}."
        )
    a, b = moveaxis(a, left, range(-len(left), 0)), moveaxis(b, right, range(len(right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(summed)
    product = a.reshape(math.prod(rows), depth) @ b.reshape(depth, math.prod(columns))
    return product.reshape(rows + columns)


@public
def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """Returns the dot products of `x1` and `x2` along `axis`. The other axes are broadcast.

    >>> ga.vecdot([[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    a, b = (
        moveaxis(x, resolve_axis("vecdot", axis, x.shape), -1)
        for x in as_tensors("vecdot", (x1, x2))
    )
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(
            f"vecdot: the vectors have {a.shape[-1]} and {b.shape[-1]} elements. Their lengths "
            "must be equal."
        )
    return call(_vecdot, (a, b))


def _einsum(*operands_and_equation: Any) -> Value:
    *operands, equation = operands_and_equation
    # With one operand, as in "ij->ji", the result may be a view of it, so return a copy.
    return clone(summation.einsum(equation, *operands))


def _vecdot(a: Value, b: Value) -> Value:
    """Multiplies and then sums. A reduction suits long vectors better than a matmul kernel does."""
    common = promote(a.dtype, b.dtype)
    products = apply("multiply", *of_one_kind("vecdot", a, b), dtype=register_dtype(common))
    return cast(accumulate("sum", products, (products.ndim - 1,)), common)
