"""ONNX translations for the PyTorch ops that PyTorch's exporter lacks or gets wrong.

Each function in `TRANSLATIONS` has the signature of its ATen op. Shapes are static during the
export, so ranks and sizes are known.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset18 as op

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _first(x: Any, k: int, dim: int, largest: bool) -> Any:
    """Returns the values and indices of the top `k` along `dim`. `x` may be 0-d."""
    if not x.shape:
        return op.Identity(x), op.Constant(value_int=0)
    return op.TopK(x, op.Constant(value_ints=[k]), axis=dim, largest=largest)


def _sort(x: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """Sorts with a TopK of the whole axis. `stable` is ignored, as our TopK is always stable."""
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
    """Returns the median and its index. For an even count, that is the lower of the middle two.

    If there is a NaN, returns the first NaN instead. NaN sorts as the largest value, so top-1 finds
    it.
    """
    middle = _kth(x, (x.shape[dim] + 1) // 2 if x.shape else 1, dim, keepdim, largest=False)
    top = _kth(x, 1, dim, keepdim, largest=True)
    has_no_nan = op.Equal(top[0], top[0])
    return tuple(op.Where(has_no_nan, *pair) for pair in zip(middle, top))


def _scattered(x: Any, dim: int, index: Any, src: Any, reduction: str) -> Any:
    """Applies ScatterElements with PyTorch's looser rules.

    `src` may be larger than `index`, in which case the excess is ignored. `x`, `index` and `src`
    may each be 0-d.
    """
    # Broadcasting to the shape (1,) turns a 0-d tensor into a vector, and changes no other shape.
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
    """Translates `scatter_reduce`. The exporter's own version treats "mean" as plain assignment."""

    def filled(like: Any, number: int) -> Any:
        return op.Expand(op.CastLike(op.Constant(value_int=number), x), op.Shape(like))

    first = x
    if not include_self:
        # Overwrite each target element with a value that does not affect the reduction: 0 for a
        # sum, 1 for a product, and any one of its updates for a maximum or minimum.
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
