"""Operators that pick elements by index, and padding."""

import math
from collections.abc import Sequence

from gpuact._core.dtypes import INT64
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, scalar
from gpuact._ops.movement import from_the_front, take, take_along
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.pad import pad, pad_from_edges
from gpuact._ops.pointwise import add, cast, multiply


@operator("Gather")
def gather(site: Site, x: Value, indices: Value) -> Value:
    axis = site.axis(x)
    site.check_indices(indices, x.shape[axis])
    if indices.size == 1 and (known := site.knowledge.peek(indices)) is not None:
        row = x.select(axis, known.item() % x.shape[axis])
        return reshape(row, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return take(x, indices, axis)


@operator("GatherElements")
def gather_elements(site: Site, x: Value, indices: Value) -> Value:
    axis = site.axis(x)
    site.check_indices(indices, x.shape[axis])
    for other, (size, wanted) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis:
            require(
                wanted <= size,
                f"indices of shape {indices.shape} are larger than the data, of shape {x.shape}, "
                f"along axis {other}.",
            )
            x = x.narrow(other, 0, wanted)
    return take_along(x, indices, axis)


def flat_indices(site: Site, indices: Value, sizes: Sequence[int]) -> Value:
    """Converts coordinates, along the last axis of `indices`, to row-major offsets in `sizes`."""
    require(
        indices.shape[-1] == len(sizes),
        f"indices of shape {indices.shape} hold {indices.shape[-1]} coordinates each, but the "
        f"data has only {len(sizes)} axes to index.",
    )
    flat = full(indices.shape[:-1], 0, INT64)
    for position, size in enumerate(sizes):
        index = cast(indices.select(indices.ndim - 1, position), INT64)
        site.check_indices(index, size)
        flat = add(multiply(flat, size), from_the_front(index, size))
    return flat


@operator("GatherND")
def gather_nd(site: Site, x: Value, indices: Value) -> Value:
    shared = site.get("batch_dims", 0)
    require(
        0 <= shared < indices.ndim and x.shape[:shared] == indices.shape[:shared],
        f"batch_dims is {shared}, but must count leading axes that are the same in the data, "
        f"{x.shape}, and the indices, {indices.shape}.",
    )
    end = shared + indices.shape[-1]
    flat = flat_indices(site, indices, x.shape[shared:end])
    batch, rows, width = map(math.prod, (x.shape[:shared], x.shape[shared:end], x.shape[end:]))
    picks = math.prod(flat.shape[shared:])
    each = reshape(flat, (batch, picks, 1)).expand((batch, picks, width))
    taken = take_along(reshape(x, (batch, rows, width)), each, 1)
    return reshape(taken, flat.shape + x.shape[end:])


@operator("Pad")
def pad_(
    site: Site,
    x: Value,
    pads: Value | None = None,
    filler: Value | None = None,
    axes: Value | None = None,
) -> Value:
    mode = site.choice("mode", "constant", "reflect", "edge", "wrap")
    padded = site.axes(axes, x.shape) if axes else range(x.ndim)
    sizes = site.numbers(pads, "pads")
    require(
        len(sizes) == 2 * len(padded),
        f"it has {len(sizes)} pads for {len(padded)} axes, but needs two for each axis.",
    )
    margins = dict(zip(padded, zip(sizes, sizes[len(padded) :])))
    if mode != "constant":
        return pad_from_edges(x, margins, mode)  # type: ignore[arg-type]
    if filler is None or filler.size == 0:
        filler = full((), site.get("value", 0), x.dtype)
    return pad(x, margins, scalar(filler))
