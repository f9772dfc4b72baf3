"""The one way from ops to launches, for eager calls, compiled functions and models alike."""

from collections.abc import Mapping

from gpuact._core.launch import Capabilities, Launch
from gpuact._graph.group import Group
from gpuact._kernels.contraction import is_tiled, lower_contraction
from gpuact._kernels.pointwise import lower_pointwise
from gpuact._kernels.rows import lower_rows
from gpuact._kernels.shader import Shader
from gpuact._kernels.window import lower_window
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul
from gpuact._ops.node import Kind, Node


def lower(group: Group, slots: Mapping[Node, int], capabilities: Capabilities) -> list[Launch]:
    """One launch, unless the work is past a limit on workgroups, bindings or time."""
    shader, anchor = Shader(group.label, slots, capabilities), group.anchor
    if anchor is None:
        return lower_pointwise(shader, group)
    if anchor.op.kind is Kind.REDUCTION:
        return lower_rows(shader, group, anchor)
    is_tiled_conv = isinstance(anchor.op, Conv) and is_tiled(anchor, capabilities)
    if isinstance(anchor.op, MatMul) or is_tiled_conv:
        return lower_contraction(shader, group, anchor)
    return lower_window(shader, group, anchor)
