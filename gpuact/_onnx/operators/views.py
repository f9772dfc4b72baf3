"""Operators that only rearrange elements. Most just change strides, and run no kernel."""

import math
from itertools import accumulate

from gpuact._core.launch import ceil_div
from gpuact._onnx.errors import ModelError, require, short_list
from gpuact._onnx.operators.site import Site, operator, runtime_operator, scalar
from gpuact._onnx.tensors import checked_shape
from gpuact._ops.indexing import (
    broadcast_shapes,
    resolve_axes,
    resolve_axis,
    resolve_new_shape,
    resolve_permutation,
)
from gpuact._ops.movement import concatenate, repeat, take
from gpuact._ops.node import Value, arange, reshape
from gpuact._ops.pointwise import add


def _whole_numbers(site: Site, given: Value | None, attribute: str = "") -> list[int]:
    """Reads an input as a list of ints. In opset 1, some counts have the data's float type."""
    numbers = site.numbers(given, attribute)
    require(
        all(float(n).is_integer() for n in numbers),
        f"its counts and axes must be whole numbers, but it has {short_list(numbers)}.",
    )
    return [int(n) for n in numbers]


@operator("Reshape")
def reshape_(site: Site, x: Value, shape: Value | None = None) -> Value:
    sizes = site.numbers(shape, "shape")
    if not site.get("allowzero"):
        require(
            0 not in sizes[x.ndim :],
            f"the new shape is {short_list(sizes)}, where a 0 copies the input's size at that "
            f"axis, but the input has only {x.ndim} axes.",
        )
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return reshape(x, resolve_new_shape(sizes, x.shape))


@operator("Flatten")
def flatten(site: Site, x: Value) -> Value:
    axis = site.get("axis")
    require(abs(axis) <= x.ndim, f"axis {axis} is out of range for shape {x.shape}.")
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(site: Site, x: Value, axes: Value | None = None) -> Value:
    dropped = site.axes(axes, x.shape) or [a for a, size in enumerate(x.shape) if size == 1]
    for axis in sorted(dropped, reverse=True):
        require(
            x.shape[axis] == 1,
            f"it cannot remove axis {axis}, whose size is {x.shape[axis]}, not 1.",
        )
        x = x.select(axis, 0)
    return x


@operator("Unsqueeze")
def unsqueeze(site: Site, x: Value, axes: Value | None = None) -> Value:
    named = site.numbers(axes, "axes")
    ones = checked_shape([1] * (x.ndim + len(named)))
    added, sizes = resolve_axes("axes", named, ones), iter(x.shape)
    return reshape(x, tuple(1 if axis in added else next(sizes) for axis in range(len(ones))))


@operator("Transpose")
def transpose(site: Site, x: Value) -> Value:
    return x.permute(resolve_permutation(site.get("perm", list(range(x.ndim))[::-1]), x.shape))


@operator("Expand")
def expand(site: Site, x: Value, shape: Value) -> Value:
    return x.expand(broadcast_shapes("expand", x.shape, checked_shape(site.numbers(shape))))


@operator("Tile")
def tile(site: Site, x: Value, repeats: Value, axis: Value | None = None) -> Value:
    if axis:
        # Before opset 6, Tile repeats along a single axis.
        (times,) = checked_shape(_whole_numbers(site, scalar(repeats)))
        (named,) = _whole_numbers(site, scalar(axis))
        return repeat(x, resolve_axis("axis", named, x.shape), times, each=False)
    counts = checked_shape(site.numbers(repeats))
    require(
        len(counts) == x.ndim,
        f"it has {len(counts)} repeats for {x.ndim} axes, but needs one for each axis.",
    )
    for position, times in enumerate(counts):
        x = repeat(x, position, times, each=False)
    return x


@operator("Concat")
def concat(site: Site, *inputs: Value) -> Value:
    axis = site.axis(inputs[0])
    # Exporters use shape (0,) for an empty tensor, whatever the rank of the other inputs.
    filled = [x for x in inputs if x.shape != (0,)] or inputs[:1]
    return filled[0] if len(filled) == 1 else concatenate(filled, axis)


@operator("Split")
def split(site: Site, x: Value, sizes: Value | None = None) -> list[Value]:
    axis, count = resolve_axis("axis", site.get("axis", 0), x.shape), len(site.step.outputs)
    length, parts = x.shape[axis], _whole_numbers(site, sizes, "split")
    require(
        site.get("num_outputs", count) == count,
        f"num_outputs is {site.get('num_outputs')}, but the node has {count} outputs.",
    )
    if not parts:
        each = ceil_div(length, count) if site.opset >= 18 else length // count
        parts = [each] * count
        if site.opset >= 18:
            parts[-1] = length - each * (count - 1)
    if len(parts) != count or min(parts) < 0 or sum(parts) != length:
        raise ModelError(
            f"an axis of size {length} does not split into {count} parts of sizes "
            f"{short_list(parts)}."
        )
    starts = accumulate(parts, initial=0)
    return [x.narrow(axis, start, size) for start, size in zip(starts, parts)]


@operator("Slice")
def slice_(
    site: Site,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    count = starts.size if starts else len(site.get("starts"))
    require(
        count <= x.ndim,
        f"it has {count} starts, but its input of shape {x.shape} has only {x.ndim} axes.",
    )
    named = site.numbers(axes) if axes else site.get("axes", list(range(count)))
    cut = resolve_axes("axes", named, x.shape)
    strides = site.numbers(steps) if steps else [1] * len(cut)
    if starts and ends and starts.size == ends.size == len(cut) == 1 and strides == [1]:
        # A window that slides along an axis inside a loop becomes a gather. Its start is then data,
        # so every iteration can use the same plan.
        first = scalar(starts)
        if width := site.knowledge.sliding_length(first, scalar(ends), x.shape[cut[0]]):
            return take(x, add(first, arange(width)), cut[0])
    firsts, lasts = site.numbers(starts, "starts"), site.numbers(ends, "ends")
    for axis, start, end, step in zip(cut, firsts, lasts, strides, strict=True):
        require(step, f"its step along axis {axis} must not be 0.")
        length = x.shape[axis]
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            # ONNX Runtime reads the largest int32 or int64 as "to the end", even going backward.
            end = -length - 1
        # ONNX clamps a start below −length to element 0. With a negative step, Python would give an
        # empty slice instead, so clamp it here.
        picked = range(length)[max(start, -length) : end : step]
        x = x.narrow(axis, picked.start, len(picked), step if len(picked) > 1 else 1)
    return x


@operator("DepthToSpace", "SpaceToDepth")
def move_blocks(site: Site, x: Value) -> Value:
    block, channels_first = site.get("blocksize"), site.choice("mode", "DCR", "CRD") == "CRD"
    require(
        x.ndim == 4 and block > 0,
        f"it needs an input of shape (N, C, H, W) and a positive blocksize, but has {x.shape} and "
        f"{block}.",
    )
    n, c, h, w = x.shape
    if site.op == "SpaceToDepth":
        require(
            h % block == w % block == 0,
            f"the height and width of shape {x.shape} must be multiples of blocksize, {block}.",
        )
        tiles = reshape(x, (n, c, h // block, block, w // block, block))
        order = (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4)
        return reshape(tiles.permute(order), (n, c * block**2, h // block, w // block))
    c, uneven = divmod(c, block**2)
    require(
        not uneven,
        f"the channels of shape {x.shape} must be a multiple of blocksize squared, {block**2}.",
    )
    tiles = reshape(x, (n, c, block, block, h, w) if channels_first else (n, block, block, c, h, w))
    order = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    return reshape(tiles.permute(order), (n, c, h * block, w * block))


@runtime_operator("com.microsoft.ExpandDims", "x:* axis:I")
def expand_dims(site: Site, x: Value, axis: Value) -> Value:
    at = resolve_axis("axis", site.number(axis), (*x.shape, 1))
    return reshape(x, (*x.shape[:at], 1, *x.shape[at:]))
