"""Matrix products and determinants."""

from gpuact._core.dtypes import FLOAT32, INT64, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, spread
from gpuact._ops.determinant import determinant
from gpuact._ops.einsum import einsum
from gpuact._ops.matmul import product, product_of_any_rank, transposed
from gpuact._ops.movement import take, take_along
from gpuact._ops.node import Value, along, reshape
from gpuact._ops.pointwise import add, cast, multiply
from gpuact._ops.reduce import accumulate


@operator("MatMul")
def matmul(site: Site, a: Value, b: Value) -> Value:
    return cast(product_of_any_rank("matmul", a, b), a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if not is_float(x.dtype) and not factor.is_integer():
        raise UnsupportedError(
            f"with integer inputs, alpha and beta must be whole numbers, not {factor}."
        )
    return multiply(x, factor) if is_float(x.dtype) else multiply(cast(x, INT64), int(factor))


@operator("Gemm")
def gemm(site: Site, a: Value, b: Value, c: Value | None = None) -> Value:
    require(
        b.ndim == 2 and (a.ndim == 2 or (a.ndim and site.opset >= 29)),
        f"A and B must both be 2-D, but have shapes {a.shape} and {b.shape}.",
    )
    left = transposed(a) if site.get("transA") and a.ndim > 1 else a
    right = transposed(b) if site.get("transB") else b
    y = _scaled(product_of_any_rank("matmul", left, right), site.get("alpha"))
    if c and site.get("beta"):
        y = add(y, _scaled(cast(spread(c, y), y.dtype), site.get("beta")))
    return cast(y, a.dtype)


def _by_chosen_matrices(x: Value, stack: Value, chosen: Value) -> Value:
    """Multiplies row m of `x` by each matrix of `stack` whose index is in row m of `chosen`.

    No matrix is copied.
    """
    (rows, depth), (groups, _, columns) = x.shape, stack.shape
    if chosen.size <= groups:
        # There are no more choices than matrices, so read only the chosen ones. The gather is fused
        # into the sum.
        terms = multiply(take(stack, chosen, 0), reshape(cast(x, FLOAT32), (rows, 1, depth, 1)))
        return accumulate("sum", terms, (2,))
    # Otherwise, multiply every row by every matrix, and pick out the chosen results.
    every = product(x, stack).permute((1, 0, 2))
    return take_along(every, along(chosen, 0, 3).expand((*chosen.shape, columns)), 1)


@operator("GroupedMatMul")
def grouped_matmul(
    site: Site, x: Value, weights: Value, chosen: Value, bias: Value | None = None
) -> Value:
    shapes = (
        f"its input, weights and group_indices have shapes {x.shape}, {weights.shape} and "
        f"{chosen.shape}"
    )
    require(
        (x.ndim, weights.ndim, chosen.ndim) == (2, 3, 2), f"{shapes}, but must be 2-D, 3-D and 2-D."
    )
    stack = transposed(weights) if site.get("transB") else weights
    require(
        x.shape == (chosen.shape[0], stack.shape[1]),
        f"{shapes}. The input must have shape {(chosen.shape[0], stack.shape[1])} to match the "
        "other two.",
    )
    site.check_positions(chosen, stack.shape[0], "group_indices")
    y = _by_chosen_matrices(x, stack, chosen)
    if bias:
        require(
            bias.shape == stack.shape[::2],
            f"its bias has shape {bias.shape}, but must have {stack.shape[::2]}.",
        )
        y = add(y, take(bias, chosen, 0))
    return cast(y, x.dtype)


@operator("Einsum")
def einsum_(site: Site, *inputs: Value) -> Value:
    return einsum(site.get("equation"), *inputs)


@operator("Det")
def det(site: Site, x: Value) -> Value:
    return cast(determinant(x), x.dtype)
