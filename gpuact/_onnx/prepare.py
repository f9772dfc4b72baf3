"""The work that does not depend on shapes, done once as a model loads."""

from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext, suppress

from gpuact._core.errors import GpuactError
from gpuact._onnx.batch_norm import fold_batch_norms
from gpuact._onnx.build import build_step
from gpuact._onnx.graph import Graph
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.recognise import recognise
from gpuact._ops.node import Value


def prepare(graph: Graph, outer: Mapping[str, Value] | None = None) -> None:
    """`outer` holds the constants around a branch or a function, which may never run."""
    if outer:
        graph.constants |= {name: outer[name] for name in graph.captured if name in outer}
    # Before folding too, as a pattern is more accurate whole than step by step.
    recognise(graph)
    _drop_unused(graph)
    _fold_constants(graph, may_never_run=outer is not None)
    for step in graph.steps:
        for body in step.bodies:
            prepare(body, graph.constants)
    fold_batch_norms(graph)
    recognise(graph)
    _drop_unused(graph)


def _fold_constants(graph: Graph, may_never_run: bool) -> None:
    left = []
    unread = Counter([*graph.outputs, *(name for step in graph.steps for name in step.reads)])
    for step in graph.steps:
        results = None
        if all(name in graph.constants for name in step.reads):
            with suppress(GpuactError) if may_never_run else nullcontext():
                results = build_step(step, graph.constants, Knowledge())
        if results is None or any(x.node.inputs for x in results.values()):
            left.append(step)
            continue
        graph.constants |= results
        # Letting go at once keeps a chain of steps on one weight from holding a copy for each.
        for name in step.reads:
            unread[name] -= 1
            if not unread[name]:
                del graph.constants[name]
    graph.steps = left


def _drop_unused(graph: Graph) -> None:
    needed, kept = set(graph.outputs), []
    for step in reversed(graph.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.reads)
            kept.append(step)
    graph.steps = kept[::-1]
    graph.constants = {name: x for name, x in graph.constants.items() if name in needed}
