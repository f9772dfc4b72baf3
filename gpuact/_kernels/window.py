"""The kernel of pooling and of depthwise convolution."""

import math
from collections.abc import Hashable

from gpuact._core.launch import Launch, ceil_div
from gpuact._core.view import View
from gpuact._kernels.body import BodyWriter
from gpuact._kernels.group import Group
from gpuact._kernels.pointwise import STEP_COST
from gpuact._kernels.shader import Shader
from gpuact._ops.conv import Conv
from gpuact._ops.node import Node
from gpuact._ops.pool import Pool

# A window up to this wide is unrolled, so that neighbouring outputs share their loads.
_UNROLLED_TAPS = 7


def is_depthwise(anchor: Node) -> bool:
    """With one channel to read and few filters for it, there is no matrix to tile."""
    if not isinstance(anchor.op, Conv):
        return False
    _, filters, channels = anchor.inputs[1].shape[:3]
    return channels == 1 and filters < 4


def describe_windows(shader: Shader, anchor: Node) -> None:
    """The geometry of a convolution or a pooling, with `a` the weights and `b` the image."""
    assert isinstance(anchor.op, Conv | Pool)
    image = anchor.inputs[0].view
    for axis, name, window in ((-2, "y", anchor.op.rows), (-1, "x", anchor.op.columns)):
        for part in ("taps", "stride", "dilation", "before"):
            shader.param(getattr(window, part), f"{part}_{name}")
        shader.param(image.shape[axis], f"size_{name}")
        shader.param(image.strides[axis], f"b_{name}")
        if isinstance(anchor.op, Conv):
            shader.param(anchor.inputs[1].view.strides[axis], f"a_{name}")
        else:
            counts = anchor.op.padding_counts
            shader.param(-window.before * counts, f"low_{name}")
            shader.param(image.shape[axis] + window.after * counts, f"high_{name}")


def _plane_starts(view: View, planes: tuple[int, ...]) -> View:
    return View(view.shape[: len(planes)], view.strides[: len(planes)], view.offset).expand(planes)


def lower_window(shader: Shader, group: Group, anchor: Node) -> list[Launch]:
    op, image = anchor.op, anchor.inputs[0]
    assert isinstance(op, Conv | Pool)
    planes, (height, width) = anchor.shape[:-2], anchor.shape[-2:]
    job = op.name if isinstance(op, Pool) else "conv"
    structure: dict[str, Hashable] = {"image": shader.bind(image.node)}
    if isinstance(op, Conv):
        weights = anchor.inputs[1]
        each_image = weights.view.expand((planes[0], *weights.shape))
        structure["weights"] = shader.bind(weights.node)
        structure["weights_start"] = shader.place((_plane_starts(each_image, planes),))
    describe_windows(shader, anchor)
    quads = math.prod(planes) * height * ceil_div(width, 4)
    shader.params(quads=quads, output_width=width)
    across, looped = op.columns, op.columns.taps > _UNROLLED_TAPS
    # For each unrolled tap, how far right of the first window's corner the four pixels lie.
    taps = tuple(
        tuple((tap * across.dilation + n * across.stride) % 2**32 for n in range(4))
        for tap in range(1 if looped else across.taps)
    )
    invocations = 256 if shader.capabilities.cooperative else 64
    return shader.launches(
        "window.wgsl",
        ceil_div(quads, invocations),
        invocations * STEP_COST * op.rows.taps * across.taps,
        prologue=None,
        epilogue=BodyWriter(shader, group, group.epilogue).code(),
        type="f32",
        job=job,
        empty=shader.param(-math.inf if job == "max" else 0.0),
        plane=shader.place((_plane_starts(image.view, planes),)),
        across_quads=shader.axis(ceil_div(width, 4)),
        down_output=shader.axis(height),
        taps=taps,
        looped=looped,
        invocations=invocations,
        **structure,
    )
