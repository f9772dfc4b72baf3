"""Operators that build a tensor from shapes and scalars, such as Range, and also Trilu."""

import math

import numpy as np

from gpuact._core.dtypes import FLOAT32, FORMATS, INT64, is_float
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, runtime_operator, scalar
from gpuact._onnx.tensors import checked_shape, dtype_of
from gpuact._ops.constant import constant
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.node import Value, along, arange, full, reshape
from gpuact._ops.pointwise import add, apply, cast, multiply, where
from gpuact._ops.ranges import eye, triangle


@operator("Shape")
def shape(site: Site, x: Value) -> Value:
    return constant(np.array(x.shape[site.get("start") : site.get("end")], INT64))


@operator("Size")
def size(site: Site, x: Value) -> Value:
    return full((), x.size, INT64)


@operator("ConstantOfShape")
def constant_of_shape(site: Site, sizes: Value) -> Value:
    value = site.get("value", np.zeros(1, FLOAT32))
    require(value.size == 1, f"its attribute value must hold one number, not {value.size}.")
    return full(checked_shape(site.numbers(sizes)), value.item(), value.dtype)


@operator("Range")
@runtime_operator("com.microsoft.Range", "start:* limit:* delta:*?")
def range_(site: Site, *bounds: Value) -> Value:
    start, limit, delta = (site.number(x, 1) for x in (*bounds, None)[:3])
    require(delta, "its step, delta, must not be 0.")
    dtype = bounds[0].dtype
    count = math.ceil((limit - start) / delta) if is_float(dtype) else -((start - limit) // delta)
    steps = arange(*checked_shape([max(count, 0)]))
    steps = steps if delta == 1 else multiply(steps, delta)
    return cast(steps if start == 0 else add(steps, start), dtype)


@operator("Trilu")
@runtime_operator("com.microsoft.Trilu", "x:* k:I?", upper=1)
def trilu(site: Site, x: Value, k: Value | None = None) -> Value:
    require(x.ndim >= 2, f"its input has shape {x.shape}, but must have at least 2 axes.")
    return triangle(x, scalar(k) if k else 0, bool(site.get("upper")))


@operator("EyeLike")
def eye_like(site: Site, x: Value) -> Value:
    require(x.ndim == 2, f"its input has shape {x.shape}, but must be 2-D.")
    dtype = x.dtype if site.get("dtype") is None else dtype_of(site.get("dtype"))
    return eye(site.get("k"), x.shape, dtype)


@operator("OneHot")
def one_hot(site: Site, indices: Value, depth: Value, values: Value) -> Value:
    require(
        values.shape == (2,),
        f"its input values has shape {values.shape}, but must hold two numbers: [off_value, "
        "on_value].",
    )
    (count,) = checked_shape([int(site.number(depth))])
    axis = resolve_axis("axis", site.get("axis"), (*indices.shape, count))
    hot = reshape(cast(indices, INT64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    # ONNX allows negative indices only from opset 11 on, but runtimes accept them in every opset.
    if FORMATS[indices.dtype].least < 0:
        hot = where(apply("less", hot, 0), add(hot, count), hot)
    is_hot = apply("equal", hot, along(arange(count), axis, hot.ndim))
    return where(is_hot, values.select(0, 1), values.select(0, 0))
