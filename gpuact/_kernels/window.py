"""The sliding-window kernel: pooling, and the convolutions that are not tiled as products."""

import math
from collections.abc import Hashable

from gpuact._core.launch import Launch, ceil_div
from gpuact._core.view import View
from gpuact._graph.group import Group
from gpuact._kernels.body import BodyWriter
from gpuact._kernels.shader import Shader
from gpuact._ops.conv import Conv
from gpuact._ops.node import Node
from gpuact._ops.pool import Pool

# A window up to this wide is unrolled, so that neighbouring outputs share their loads.
_UNROLLED_TAPS = 7


def some_axes(view: View, first: int, end: int | None, offset: int = 0) -> View:
    return View(view.shape[first:end], view.strides[first:end], offset)


def describe_windows(shader: Shader, op: Conv | Pool, image: View) -> None:
    for axis, name, window in ((-2, "y", op.rows), (-1, "x", op.columns)):
        for part in ("taps", "stride", "dilation", "before"):
            shader.param(getattr(window, part), f"{part}_{name}")
        shader.param(image.shape[axis], f"size_{name}")
        shader.param(image.strides[axis], f"image_{name}")
        if isinstance(op, Pool):
            # Where the taps that count in a mean begin and end.
            shader.param(-window.before * op.padding_counts, f"low_{name}")
            shader.param(image.shape[axis] + window.after * op.padding_counts, f"high_{name}")


def _describe_weights(shader: Shader, anchor: Node) -> dict[str, Hashable]:
    node, view = anchor.inputs[1]
    _, each_filter, each_channel, down, across = view.strides
    shader.params(weights_filter=each_filter, weights_channel=each_channel, weights_y=down)
    starts = some_axes(view, 0, 1, view.offset).expand(anchor.shape[:2])
    return {
        "weights": shader.bind(node),
        "weights_start": shader.place((starts,), "matrix"),
        "weights_step": shader.stride(across),
    }


def lower_window(shader: Shader, group: Group, anchor: Node) -> list[Launch]:
    op, (image, view) = anchor.op, anchor.inputs[0]
    assert isinstance(op, Conv | Pool)
    conv, (height, width) = isinstance(op, Conv), anchor.shape[-2:]
    matrices = math.prod(anchor.shape[:2])
    rows, channels = (anchor.shape[2], view.shape[2]) if conv else (1, 1)
    filters, across = 1 if rows < 3 else 4 if rows <= 8 else 16, op.columns
    planes, quads = matrices * ceil_div(rows, filters), height * ceil_div(width, 4)
    looped = across.taps > _UNROLLED_TAPS
    # For each unrolled tap, how far right of the first window's corner the four pixels lie.
    taps = tuple(
        tuple((tap * across.dilation + n * across.stride) % 2**32 for n in range(4))
        for tap in range(1 if looped else across.taps)
    )
    passes = channels * op.rows.taps * across.taps // len(taps)
    describe_windows(shader, op, view)
    shader.params(rows=rows, columns=height * width, output_width=width, passes=passes)
    shader.params(planes=planes, quads=quads, image_channel=view.strides[2])
    # A GPU would idle on small planes if each had workgroups of its own.
    shares_weights = conv and not shader.capabilities.cooperative
    invocations = 16 if shares_weights else 128
    in_plane = ceil_div(quads, invocations)
    job = op.name if isinstance(op, Pool) else "conv"
    structure = {"image": shader.bind(image), **(_describe_weights(shader, anchor) if conv else {})}
    grid = (matrices, rows, height * width)
    return shader.launches(
        "window.wgsl",
        planes * in_plane if shares_weights else ceil_div(planes * quads, invocations),
        invocations * passes * len(taps) * (8 * filters + 32),
        epilogue=BodyWriter(shader, group, group.epilogue, grid, width).code(),
        job=job,
        empty=shader.param(-math.inf if job == "max" else 0.0),
        image_start=shader.place((some_axes(view, 0, 2, view.offset),), "matrix"),
        image_step=shader.stride(view.strides[-1]),
        over_quads=shader.axis(quads),
        over_row_tiles=shader.axis(ceil_div(rows, filters)),
        across_quads=shader.axis(ceil_div(width, 4)),
        taps=taps,
        looped=looped,
        filters=filters,
        shares_weights=shares_weights,
        invocations=invocations,
        **structure,
    )
