"""Kernels that sample an image at coordinates given by a tensor, as in GridSample or RoiAlign."""

import math
from dataclasses import dataclass

from gpuact._core.dtypes import FLOAT32
from gpuact._core.launch import Capabilities, Launch, ceil_div
from gpuact._core.limits import MAX_DEPTH
from gpuact._graph.group import Group
from gpuact._kernels.body import RowWriter, define_reader
from gpuact._kernels.shader import Shader
from gpuact._kernels.variant import STEP_COST, Variant, variants_for
from gpuact._ops.interpolate import TAPS, Interpolate
from gpuact._ops.node import Node
from gpuact._ops.regions import PoolRegions


def _describe_image(shader: Shader, group: Group, items: int, points: int, invocations: int) -> int:
    """Declare what channels.wgsl needs, and return the number of workgroups.

    The result has the shape (items, channels, points).
    """
    assert group.anchor
    (image, view), params = group.anchor.inputs[0], shader.params
    shader.element_type(FLOAT32)
    shader.function("image_read(offset: u32) -> f32", f"{shader.bind(image)}_read(offset)")
    RowWriter(shader, group, group.epilogue).write()
    sets = ceil_div(view.shape[1], 4)
    params.words(image_start=view.offset, image_item=view.strides[0], image_channel=view.strides[1])
    params.words(items=items, channels=view.shape[1], points=points)
    first_axis, *_ = [params.axis(*axis) for axis in zip(view.shape[2:], view.strides[2:])]
    shader.constants(
        INVOCATIONS=invocations,
        FIRST_AXIS=first_axis,
        POINTS_AXIS=params.axis(points),
        SETS_AXIS=params.axis(sets),
    )
    return ceil_div(items * sets * points, invocations)


@dataclass(frozen=True)
class AtPoints(Variant):
    """Interpolates an image at given points, as in GridSample."""

    invocations: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and isinstance(anchor.op, Interpolate)
        op, (items, points, rank) = anchor.op, anchor.inputs[1].shape
        define_reader(shader, "coordinate_at", anchor.inputs[1])
        workgroups = _describe_image(shader, group, items, points, self.invocations)
        taps = TAPS[op.mode]
        shader.constants(RANK=rank, TAPS=taps, ALL_TAPS=taps**rank, ALIGN_CORNERS=op.align_corners)
        shader.constants(ZEROS=op.padding == "zeros", REFLECTS=op.padding == "reflection")
        cost = self.invocations * taps**rank * 4 * STEP_COST
        return shader.launches("interpolate.wgsl", workgroups, cost)


@dataclass(frozen=True)
class OverBins(Variant):
    """Pools each bin of each region of an image, as in RoiAlign and RoIPool."""

    invocations: int

    def lower(self, shader: Shader, group: Group) -> list[Launch]:
        anchor = group.anchor
        assert anchor and isinstance(anchor.op, PoolRegions)
        op, (parts, regions, _, rows, columns) = anchor.op, anchor.shape
        for name, x in zip(("start_at", "size_at", "image_at"), anchor.inputs[1:]):
            define_reader(shader, name, x)
        workgroups = _describe_image(
            shader, group, parts * regions, rows * columns, self.invocations
        )
        most = op.most_samples(anchor.inputs[0])
        shader.params.words(parts=parts, regions=regions, rows=rows, columns=columns)
        shader.params.words(samples=op.samples or 0, most_y=most[0], most_x=most[1])
        shader.constants(MAXIMUM=op.name == "max")
        # If the number of samples depends on a region's size, assume that it covers the image.
        samples = min(math.prod(most) // (1 if op.samples else rows * columns) + 1, MAX_DEPTH)
        kernel = "roi_pool.wgsl" if op.samples is None else "roi_align.wgsl"
        return shader.launches(kernel, workgroups, self.invocations * samples * 4 * STEP_COST)


@variants_for(Interpolate)
def point_variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return [AtPoints(128)]


@variants_for(PoolRegions)
def region_variants(anchor: Node, capabilities: Capabilities) -> list[Variant]:
    return [OverBins(128)]
