"""Rewrites a decoder's nodes so that it can run on gpuact's KV cache, which has spare capacity."""

from collections.abc import Mapping
from dataclasses import replace

from onnx import TensorProto

from gpuact._core.dtypes import INT64
from gpuact._graph.evaluate import evaluate
from gpuact._graph.steps.graph import Graph, Step
from gpuact._onnx.model import Model
from gpuact._onnx.operators.attention import GROUP_QUERY
from gpuact._onnx.ports import Port

_POSITIONS = "position_ids"
_TURNS = ("Sin", "Cos")


def adapt(model: Model, head_size: int | None) -> None:
    """Edits the model in place. `head_size` fills in a cache's last axis if that is dynamic."""
    for step in model.graph.steps:
        if step.op == GROUP_QUERY:
            # Keep every token in the cache, so that a later prompt can reuse a shared prefix.
            step.attributes["sliding_window_cache"] = 0
    for name, _, shape, *_ in model.inputs:
        if head_size and name.startswith("past") and shape and not isinstance(shape[-1], int):
            shape[-1] = head_size
    _take_positions_as_an_input(model)


def length_thresholds(graph: Graph) -> list[int]:
    """Returns the text lengths above which the model switches to another If branch, in order.

    Models with LongRoPE, such as Phi-3, switch their rotary tables this way.
    """
    makers, found = _makers(graph), set()
    for test in (makers.get(step.inputs[0]) for step in graph.steps if step.op == "If"):
        if test and test.op == "Greater" and _sized(test.inputs[0], makers) == "attention_mask":
            limit = graph.constants.get(test.inputs[1])
            found |= {int(evaluate(limit).item())} if limit and limit.size == 1 else set()
    return sorted(found)


def _take_positions_as_an_input(model: Model) -> None:
    """Makes the rotary embedding read its positions from a new `position_ids` input.

    Some exports compute the positions from the length of the past cache. gpuact pads that cache, so
    its length would give the wrong positions.
    """
    graph, makers = model.graph, _makers(model.graph)
    if _POSITIONS in (*graph.inputs, *makers):
        return
    counts = {
        step.outputs[0]
        for step in graph.steps
        if step.op == "Range" and _sized(step.inputs[0], makers).startswith("past")
    }
    derived = set(counts)
    for step in graph.steps:
        if step.op not in (*_TURNS, "Shape") and not derived.isdisjoint(step.inputs):
            derived.update(step.outputs)
    # Find the tensors on the paths from those Range nodes to the Sin and Cos nodes.
    angles = {step.inputs[0] for step in graph.steps if step.op in _TURNS} & derived
    for step in reversed(graph.steps):
        if not (angles - counts).isdisjoint(step.outputs):
            angles.update(derived.intersection(step.inputs))
    if not angles:
        return

    def true(names: tuple[str, ...]) -> tuple[str, ...]:
        """Renames tensors on those paths to their copies, which use the true positions."""
        return tuple(_POSITIONS if x in counts else f"\0{x}" if x in angles else x for x in names)

    # Copy the steps on those paths instead of editing them. The causal mask shares some of them,
    # and it still needs the positions that include the padding.
    steps = []
    for step in graph.steps:
        steps.append(replace(step, inputs=true(step.inputs)) if step.op in _TURNS else step)
        if not (angles - counts).isdisjoint(step.outputs):
            steps.append(replace(step, inputs=true(step.inputs), outputs=true(step.outputs)))
    graph.steps = steps
    graph.inputs += (_POSITIONS,)
    model.inputs.append(Port(_POSITIONS, INT64, [None]))


def _makers(graph: Graph) -> dict[str, Step]:
    return {name: step for step in graph.steps for name in step.outputs}


def _sized(name: str, makers: Mapping[str, Step]) -> str:
    """If `name` is the size of an axis of some tensor, returns that tensor's name. Otherwise ""."""
    step = makers.get(name)
    if step and step.op == "Cast" and step.attributes["to"] == TensorProto.INT64:
        return _sized(step.inputs[0], makers)
    shape = makers.get(step.inputs[0]) if step and step.op == "Gather" else None
    return shape.inputs[0] if shape and shape.op == "Shape" else ""
