"""Matrix products and determinants."""

from gpuact._core.dtypes import INT64, is_float
from gpuact._core.errors import UnsupportedError
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, spread
from gpuact._ops.determinant import determinant
from gpuact._ops.einsum import einsum
from gpuact._ops.matmul import product_of_any_rank, transposed
from gpuact._ops.node import Value
from gpuact._ops.pointwise import add, cast, multiply


@operator("MatMul")
def matmul(site: Site, a: Value, b: Value) -> Value:
    return cast(product_of_any_rank("matmul", a, b), a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if not is_float(x.dtype) and not factor.is_integer():
        raise UnsupportedError("integers take only a whole alpha and beta.")
    return multiply(x, factor) if is_float(x.dtype) else multiply(cast(x, INT64), int(factor))


@operator("Gemm")
def gemm(site: Site, a: Value, b: Value, c: Value | None = None) -> Value:
    require(
        b.ndim == 2 and (a.ndim == 2 or (a.ndim and site.opset >= 29)),
        f"shapes {a.shape} and {b.shape} are not both matrices.",
    )
    left = transposed(a) if site.get("transA") and a.ndim > 1 else a
    right = transposed(b) if site.get("transB") else b
    y = _scaled(product_of_any_rank("matmul", left, right), site.get("alpha"))
    if c and site.get("beta"):
        y = add(y, _scaled(cast(spread(c, y), y.dtype), site.get("beta")))
    return cast(y, a.dtype)


@operator("Einsum")
def einsum_(site: Site, *inputs: Value) -> Value:
    return einsum(site.get("equation"), *inputs)


@operator("Det")
def det(site: Site, x: Value) -> Value:
    return cast(determinant(x), x.dtype)
