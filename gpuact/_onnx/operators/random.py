"""Operators that draw random numbers. Every run draws new numbers, without a new plan.

A node with a `seed` gives the same series of results in every session, and on every adapter.
"""

import secrets

import numpy as np

from gpuact._core.dtypes import BOOL, FLOAT32, INT32, INT64, DType, is_float
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, scalar
from gpuact._onnx.tensors import checked_shape, dtype_of
from gpuact._ops.node import Value, full
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, subtract, where
from gpuact._ops.random import multinomial, normal, uniform


def _generator(site: Site) -> tuple[Value, Value]:
    """Returns the random generator's key, and the counter that changes at every run."""
    seed = site.get("seed")
    bits = secrets.randbits(63) if seed is None else int(np.float64(seed).view(INT64))
    return full((), bits, INT64), site.knowledge.draw


def _dtype(site: Site, default: DType) -> DType:
    return default if site.get("dtype") is None else dtype_of(site.get("dtype"))


@operator("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random_floats(site: Site, like: Value | None = None) -> Value:
    shape = like.shape if like else checked_shape(site.get("shape"))
    dtype = _dtype(site, like.dtype if like else FLOAT32)
    require(
        is_float(dtype), f"its output must be a float type, not {dtype}. Set its attribute dtype."
    )
    if "Normal" in site.op:
        drawn, first, width = normal, site.get("mean"), site.get("scale")
    else:
        drawn, first, width = uniform, site.get("low"), site.get("high") - site.get("low")
    return cast(add(multiply(drawn(*_generator(site), shape), width), first), dtype)


@operator("Bernoulli")
def bernoulli(site: Site, chances: Value) -> Value:
    hits = apply("less", uniform(*_generator(site), chances.shape), chances)
    return cast(hits, _dtype(site, chances.dtype))


@operator("Multinomial")
def multinomial_(site: Site, logits: Value) -> Value:
    count, dtype = site.get("sample_size"), _dtype(site, INT32)
    require(
        logits.ndim == 2 and logits.shape[1],
        f"its input has shape {logits.shape}, but must be (batch, classes) with at least one "
        "class.",
    )
    require(
        count > 0 and dtype in (INT32, INT64),
        f"it needs a positive sample_size and a dtype of int32 or int64, but has {count} and "
        f"{dtype}.",
    )
    checked_shape((logits.shape[0], count))
    return cast(multinomial(*_generator(site), logits, count), dtype)


@operator("Dropout")
def dropout(
    site: Site, x: Value, ratio: Value | None = None, training: Value | None = None
) -> list[Value]:
    mask_dtype = BOOL if site.opset >= 10 else x.dtype
    if not site.number(training, False):
        return [x, full(x.shape, 1, mask_dtype)]
    share = cast(scalar(ratio), FLOAT32) if ratio else full((), 0.5, FLOAT32)
    known = site.knowledge.peek(share)
    require(
        known is None or 0 <= known < 1,
        f"its ratio is {known}, but must be 0 or more, and less than 1.",
    )
    kept = apply("less_equal", share, uniform(*_generator(site), x.shape))
    return [cast(where(kept, divide(x, subtract(1, share)), 0), x.dtype), cast(kept, mask_dtype)]
