"""Folds constants and rewrites a model's steps. This needs no shapes, so it runs once, at load."""

import pickle
from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import nullcontext, suppress
from typing import Any, TypeAlias

from gpuact._core.errors import GpuactError
from gpuact._graph.steps.batch_norm import freeze_batch_norms
from gpuact._graph.steps.graph import Graph, Step
from gpuact._graph.steps.phase import guard_phases
from gpuact._graph.steps.recognise import recognise
from gpuact._graph.steps.repeats import merge_repeats
from gpuact._graph.steps.unused import drop_unused
from gpuact._onnx.build import build_step
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.pauses import Paused
from gpuact._onnx.values import AnyValue
from gpuact._ops.node import Value

# The results of the steps that were folded inside the model's own functions. Each call has its own
# copy of a function's body, and this cache lets the copies share their constants.
_Folded: TypeAlias = dict[Hashable, dict[str, Any]]


def prepare(graph: Graph) -> None:
    _prepare(graph, None, {}, in_function=False)


def _prepare(
    graph: Graph, outer: Mapping[str, Value] | None, folded: _Folded, in_function: bool
) -> None:
    """Prepares one graph. `outer` holds the enclosing graph's constants, or is None at the top."""
    if outer:
        graph.constants |= {name: outer[name] for name in graph.captured if name in outer}
    # Recognise patterns before folding too. A GELU of constants, for example, is more accurate as
    # one op than as its five steps.
    recognise(graph)
    drop_unused(graph)
    _fold_constants(graph, folded if in_function else None, may_never_run=outer is not None)
    for step in graph.steps:
        for body in step.bodies:
            _prepare(body, graph.constants, folded, in_function or step.op == "Function")
    freeze_batch_norms(graph)
    recognise(graph)
    guard_phases(graph)
    merge_repeats(graph)
    drop_unused(graph)


def _fold_constants(graph: Graph, folded: _Folded | None, may_never_run: bool) -> None:
    """Evaluates the steps whose inputs are all constant.

    `may_never_run` is true for a branch, a loop's body or a function. There, a step that fails is
    kept, so that it raises only if a run reaches it.
    """
    left = []
    unread = Counter([*graph.outputs, *(name for step in graph.steps for name in step.reads)])
    for step in graph.steps:
        results = None
        if all(name in graph.constants for name in step.reads):
            with suppress(Paused), suppress(GpuactError) if may_never_run else nullcontext():
                results = _fold(step, graph.constants, folded)
        if results is None or not all(map(_is_folded, results.values())):
            left.append(step)
            continue
        graph.constants |= results
        # Free each constant after its last reader. Otherwise a chain of steps on one weight would
        # keep a copy of the weight for every step.
        for name in step.reads:
            unread[name] -= 1
            if not unread[name]:
                del graph.constants[name]
    graph.steps = left


def _is_folded(x: AnyValue) -> bool:
    return isinstance(x, Value) and not x.node.inputs


def _fold(step: Step, constants: dict[str, Value], folded: _Folded | None) -> dict[str, Any]:
    if folded is None or step.bodies:
        return build_step(step, constants, Knowledge())
    inputs = tuple(constants.get(name) for name in step.inputs)
    key = (step.op, step.opset, step.outputs, pickle.dumps(step.attributes), inputs)
    if key not in folded:
        folded[key] = build_step(step, constants, Knowledge())
    return folded[key]
