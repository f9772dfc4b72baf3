"""PyTorch ops that its ONNX exporter lacks, or exports wrongly, in ONNX's operators.

Each function has the signature of its ATen op. Shapes are static, so ranks and sizes are known.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset18 as op

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _first(x: Any, k: int, dim: int, largest: bool) -> Any:
    if not x.shape:
        return op.Identity(x), op.Constant(value_int=0)
    return op.TopK(x, op.Constant(value_ints=[k]), axis=dim, largest=largest)


def _sort(x: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """Our TopK is always stable."""
    return _first(x, x.shape[dim] if x.shape else 1, dim, descending)


def _kth(x: Any, k: int, dim: int, keepdim: bool, largest: bool) -> Any:
    found = _first(x, k, dim, largest)
    if not x.shape:
        return found
    last = op.Constant(value_ints=[-1]) if keepdim else op.Constant(value_int=-1)
    return tuple(op.Gather(each, last, axis=dim) for each in found)


def _kthvalue(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return _kth(x, k, dim, keepdim, largest=False)


def _median(x: Any, dim: int, keepdim: bool = False) -> Any:
    """The lower of the two in the middle, or else the first NaN, which sorts as the largest."""
    middle = _kth(x, (x.shape[dim] + 1) // 2 if x.shape else 1, dim, keepdim, largest=False)
    top = _kth(x, 1, dim, keepdim, largest=True)
    has_no_nan = op.Equal(top[0], top[0])
    return tuple(op.Where(has_no_nan, *pair) for pair in zip(middle, top))


def _scattered(x: Any, dim: int, index: Any, src: Any, reduction: str) -> Any:
    """PyTorch uses only as much of `src` as the index covers, and lets any of them be 0-d."""
    target, places, updates = (op.Expand(each, [1]) for each in (x, index, src))
    ends = op.Shape(places)
    updates = op.Slice(updates, op.Sub(ends, ends), ends)
    y = op.ScatterElements(target, places, updates, axis=dim, reduction=reduction)
    return op.Reshape(y, op.Shape(x), allowzero=True)


def _scatter(x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scattered(x, dim, index, src, "none")


def _scatter_add(x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scattered(x, dim, index, src, "add")


def _scatter_reduce(
    x: Any, dim: int, index: Any, src: Any, reduce: str, include_self: bool = True
) -> Any:
    """The exporter's own translation takes "mean" for plain assignment."""

    def filled(like: Any, number: int) -> Any:
        return op.Expand(op.CastLike(op.Constant(value_int=number), x), op.Shape(like))

    first = x
    if not include_self:
        # Any of the updates is neutral in their maximum or minimum.
        neutral = src if reduce in ("amax", "amin") else filled(src, int(reduce == "prod"))
        first = _scattered(x, dim, index, neutral, "none")
    y = _scattered(first, dim, index, src, _REDUCTIONS[reduce])
    if reduce != "mean":
        return y
    counts = _scattered(filled(x, int(include_self)), dim, index, filled(src, 1), "add")
    counts = op.Max(counts, filled(x, 1))
    # The mean of integers rounds down.
    return op.Div(y if x.dtype.is_floating_point() else op.Sub(y, op.Mod(y, counts)), counts)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.sort.stable: _sort,
    torch.ops.aten.kthvalue.default: _kthvalue,
    torch.ops.aten.median.dim: _median,
    torch.ops.aten.scatter.src: _scatter,
    torch.ops.aten.scatter_add.default: _scatter_add,
    torch.ops.aten.scatter_reduce.two: _scatter_reduce,
}
