"""The sliding-window kernels, for pooling and for convolutions not computed as products."""

import math
from dataclasses import dataclass, replace

from gpuact._core.dtypes import FLOAT32
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._graph.group import Group
from gpuact._kernels.body import MatrixWriter
from gpuact._kernels.operands import Side, as_float, convolution_sides, image_side
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import Variant, default_first
from gpuact._kernels.windows import Windows
from gpuact._ops.conv import Conv
from gpuact._ops.node import Node
from gpuact._ops.pool import Pool

# A window up to this wide is unrolled, so that neighbouring outputs share their loads.
_MAX_UNROLLED_TAPS = 7


@dataclass(frozen=True)
class Sliding(Variant):
    invocations: int
    # How many filters (output channels) each invocation computes.
    filters: int = 1
    # Whether all invocations of a workgroup use the same filters, and so load the same weights.
    one_plane: bool = False
    vec4_epilogue: bool = False
    # How many rows of output pixels each invocation computes: 1, or 2 if `filters` is 1.
    lines: int = 1

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor, params = group.anchor, shader.params
        assert anchor and isinstance(anchor.op, Conv | Pool)
        op, view, (height, width) = anchor.op, anchor.inputs[0].view, anchor.shape[-2:]
        # The output is a stack of matrices, one for each image and channel group. A matrix has a
        # row for each of the group's filters, and a column for each pixel.
        rows, channels = (anchor.shape[2], view.shape[2]) if isinstance(op, Conv) else (1, 1)
        matrices, filter_sets = math.prod(anchor.shape[:2]), ceil_div(rows, self.filters)
        planes, vectors = matrices * filter_sets, ceil_div(height, self.lines) * ceil_div(width, 4)
        across, whole_lines = op.columns, op.columns.taps <= _MAX_UNROLLED_TAPS
        # A tap is one position in the window. For each unrolled tap, list the x offsets of the
        # pixels that the four outputs read, relative to the left edge of the first output's window.
        taps = tuple(
            tuple((tap * across.dilation + n * across.stride) % 2**32 for n in range(4))
            for tap in range(across.taps if whole_lines else 1)
        )
        lines_read = op.rows.taps + (self.lines - 1) * op.rows.stride
        steps = channels * lines_read * across.taps // len(taps)

        kernel = _describe_operands(shader, anchor)
        shader.element_type(FLOAT32)
        vec4 = self.vec4_epilogue and width % 4 == 0
        MatrixWriter(shader, group, (matrices, rows, height * width), vec4).write()
        Windows.of(anchor).describe(shader)
        params.words(rows=rows, columns=height * width, output_width=width, steps=steps)
        params.words(planes=planes, vectors=vectors, image_channel=view.strides[2])
        # Replace the window's height with the number of image rows that all `lines` windows cover.
        params.words(taps_y=lines_read)
        shader.constants(
            INVOCATIONS=self.invocations,
            FILTERS=self.filters,
            LINES=self.lines,
            ONE_PLANE=self.one_plane,
            UNROLLED_TAPS=len(taps),
            WHOLE_LINES=whole_lines,
            PLANE_AXIS=params.axis(vectors),
            FILTER_SETS_AXIS=params.axis(filter_sets),
            LINE_AXIS=params.axis(ceil_div(width, 4)),
        )
        if self.one_plane:
            workgroups = planes * ceil_div(vectors, self.invocations)
        else:
            workgroups = ceil_div(planes * vectors, self.invocations)
        cost = self.invocations * steps * len(taps) * (8 * self.filters + 32)
        return shader.launches(kernel, workgroups, cost, taps=taps)


def _describe_operands(shader: Shader, anchor: Node) -> str:
    """Generate the accessors of the image and the weights, and return the template's name."""
    op, params = anchor.op, shader.params

    def accessors(name: str, side: Side, step: int) -> None:
        read = f"{as_float(side.node)}({shader.bind(side.node)}_read(offset))"
        shader.function(
            f"{name}_start(matrix: u32) -> u32", params.offset((side.starts,), "matrix")
        )
        shader.function(f"{name}_read(offset: u32) -> f32", read)
        shader.function(f"{name}_step() -> u32", params.stride(step))
        side.declare_decoding(shader, name)

    image = anchor.inputs[0]
    weights, images = (
        convolution_sides(anchor) if isinstance(op, Conv) else (None, image_side(image))
    )
    accessors("image", images, image.view.strides[-1])
    is_max = isinstance(op, Pool) and op.name == "max"
    # The padding value is a uniform, because a WGSL constant cannot be infinite.
    shader.function("outside() -> f32", params.number(-math.inf if is_max else 0.0))
    if weights is None:
        shader.constants(MAXIMUM=is_max, MEAN=isinstance(op, Pool) and op.name == "mean")
        return "sliding_pool.wgsl"
    _, each_filter, each_channel, down, across = anchor.inputs[1].view.strides
    params.words(weights_filter=each_filter, weights_channel=each_channel, weights_y=down)
    accessors("weights", weights, across)
    return "sliding_conv.wgsl"


def variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    is_conv = isinstance(anchor.op, Conv)
    rows = anchor.shape[2] if is_conv else 1
    filters = 1 if rows < 3 else 4 if rows <= 8 else 16
    by_family = {
        # On a GPU, a workgroup may span several feature maps. Giving each small map its own
        # workgroups would leave most of their invocations idle.
        "gpu": Sliding(128, filters, vec4_epilogue=True),
        "software": Sliding(16, filters, one_plane=True) if is_conv else Sliding(128),
    }
    offered = default_first(by_family[capabilities.family], by_family.values())
    if not (is_conv and filters == 1 and _lines_overlap(anchor)):
        return offered
    paired = {"gpu": replace(by_family["gpu"], lines=2), "software": Sliding(8, 1, True, lines=2)}
    return default_first(paired[capabilities.family], [*paired.values(), *offered])


def _lines_overlap(anchor: Node) -> bool:
    """Whether the windows of two adjacent output rows share rows of the image."""
    down = Windows.of(anchor).op.rows
    return down.dilation == 1 and down.stride < down.taps and anchor.shape[-2] > 1
