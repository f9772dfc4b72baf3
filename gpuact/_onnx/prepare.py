"""The work that does not depend on shapes, done once as a model loads."""

from collections.abc import Mapping

from gpuact._core.errors import GpuactError
from gpuact._onnx.absorb import absorb_into_convolutions
from gpuact._onnx.build import build_step
from gpuact._onnx.graph import Graph
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.recognise import recognise
from gpuact._ops.node import Value


def prepare(graph: Graph, outer: Mapping[str, Value] | None = None) -> None:
    """`outer` holds the constants around a branch or a function, which may never run."""
    if outer:
        graph.constants |= {name: outer[name] for name in graph.captured if name in outer}
    _drop_unused(graph)
    _fold_constants(graph, may_never_run=outer is not None)
    for step in graph.steps:
        for body in step.bodies:
            prepare(body, graph.constants)
    absorb_into_convolutions(graph)
    recognise(graph)
    _drop_unused(graph)


def _fold_constants(graph: Graph, may_never_run: bool) -> None:
    left = []
    for step in graph.steps:
        if all(name in graph.constants for name in step.reads):
            knowledge = Knowledge()
            try:
                results = build_step(step, graph.constants, knowledge)
            except GpuactError:
                if not may_never_run:
                    raise
            else:
                if not knowledge.flags:
                    graph.constants |= results
                    continue
        left.append(step)
    graph.steps = left


def _drop_unused(graph: Graph) -> None:
    needed, kept = set(graph.outputs), []
    for step in reversed(graph.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.reads)
            kept.append(step)
    graph.steps = kept[::-1]
    graph.constants = {name: x for name, x in graph.constants.items() if name in needed}
