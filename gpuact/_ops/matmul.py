"""Matrix products, and the bias and activation that follow a layer."""

from dataclasses import dataclass

from gpuact._core.dtypes import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    DType,
    is_float,
    promote,
    register_dtype,
)
from gpuact._core.errors import DTypeError, ShapeError
from gpuact._core.view import Shape
from gpuact._ops.indexing import broadcast_shapes
from gpuact._ops.node import Kind, Node, Op, Value, full, make, reshape
from gpuact._ops.pointwise import Activate, activate, add, cast, require_float


@dataclass(frozen=True)
class MatMul(Op):
    """Multiplies (…, M, K) by (…, K, N). Both have the same batch axes, and any strides.

    The node's dtype is the type that the sums are accumulated in. Integer sums wrap on overflow.
    """

    kind = Kind.CONTRACTION
    # A factor for each operand, applied as its elements are loaded. `gradient` ignores these, so
    # they may be set only after autodiff.
    scales: tuple[float, float] = (1.0, 1.0)

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        a, b = node.inputs
        return product(grad, transposed(b)) if position == 0 else product(transposed(a), grad)


def transposed(x: Value) -> Value:
    return x.permute((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


_UNSCALED = MatMul()


def product(a: Value, b: Value, op: MatMul = _UNSCALED) -> Value:
    """Multiplies two stacks of matrices. The caller has checked that their inner sizes match.

    Floats are summed in float32, 64-bit integers in their own type, and narrower integers in int32.
    """
    is_narrow = not is_float(a.dtype) and max(a.dtype.itemsize, b.dtype.itemsize) < 8
    dtype = INT32 if is_narrow else register_dtype(a.dtype)
    batch = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    shape = (*batch, rows, columns)
    if depth == 0 or 0 in shape:
        return full(shape, 0, dtype)
    if batch and b.size == depth * columns:
        # The whole batch shares one right-hand matrix, so fold the batch into the rows of `a`.
        tall = product(reshape(a, (a.size // depth, depth)), reshape(b, (depth, columns)), op)
        return reshape(tall, shape)
    inputs = (a.expand((*batch, rows, depth)), b.expand((*batch, depth, columns)))
    return make(op, inputs, shape, dtype)


def finish_layer(y: Value, bias: Value | None, activation: Activate | None, dtype: DType) -> Value:
    """Adds the bias, applies the activation, and then casts to `dtype`.

    Casting last means that a float16 result is rounded only once.
    """
    y = y if bias is None else add(y, bias)
    return cast(y if activation is None else activate(y, activation), dtype)


def product_of_any_rank(label: str, a: Value, b: Value) -> Value:
    return without_added_axes(product(*as_matrices(label, a, b)), a, b)


def as_matrices(label: str, a: Value, b: Value) -> tuple[Value, Value]:
    """Checks that `a` and `b` can be multiplied, and returns them with at least two axes each.

    As in NumPy, a vector on the left becomes a row, and a vector on the right becomes a column.
    """
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeError(f"{label}: a 0-d tensor is not a matrix. Use * to multiply by a scalar.")
    left = reshape(a, (1, a.size)) if a.ndim == 1 else a
    right = reshape(b, (b.size, 1)) if b.ndim == 1 else b
    if left.shape[-1] != right.shape[-2]:
        raise ShapeError(
            f"{label}: shapes {a.shape} and {b.shape} do not multiply: the first has "
            f"{left.shape[-1]} columns, and the second {right.shape[-2]} rows. They must be equal; "
            "check whether one operand needs transposing."
        )
    return left, right


def without_added_axes(y: Value, a: Value, b: Value) -> Value:
    """Removes from the product `y` the axes that `as_matrices` added to a vector `a` or `b`."""
    y = y.select(y.ndim - 2, 0) if a.ndim == 1 else y
    return y.select(y.ndim - 1, 0) if b.ndim == 1 else y


def matmul(a: Value, b: Value, activation: Activate | None = None) -> Value:
    y = product_of_any_rank("matmul", *of_one_kind("matmul", a, b))
    return finish_layer(y, None, activation, promote(a.dtype, b.dtype))


def of_one_kind(label: str, *factors: Value) -> list[Value]:
    """Casts the factors so that all are floats or all are integers, as `product` requires.

    If the common type is int64, all are cast to it, so that the sums are not accumulated in int32.
    """
    common = promote(*(x.dtype for x in factors))
    if common == BOOL:
        raise DTypeError(f"{label}: does not take bool. Convert it with .astype('int32').")
    if is_float(common):
        return [x if is_float(x.dtype) else cast(x, FLOAT32) for x in factors]
    return [cast(x, common) if common == INT64 else x for x in factors]


def linear(x: Value, weight: Value, bias: Value | None, activation: Activate | None) -> Value:
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise ShapeError(
            f"linear: x has shape {x.shape} and weight {weight.shape}. "
            "The weight must be (out_features, in_features), and x must end in in_features."
        )
    require_float("linear", x, weight)
    y = product_of_any_rank("linear", x, transposed(weight) if weight.ndim == 2 else weight)
    check_bias(bias, weight.shape[:-1])
    if bias is not None and weight.ndim == 1:
        bias = reshape(bias, ())
    return finish_layer(y, bias, activation, promote(x.dtype, weight.dtype))


def check_bias(bias: Value | None, features: Shape) -> None:
    if bias is None:
        return
    require_float("linear", bias)
    if bias.shape not in ((), (1,), features):
        raise ShapeError(
            f"linear: bias has shape {bias.shape}. It must be {features}, "
            "one value for each output feature."
        )
