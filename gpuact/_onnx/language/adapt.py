"""Changes to a decoder's steps that let it run on a cache which is ours, and has room to spare."""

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
    for step in model.graph.steps:
        if step.op == GROUP_QUERY:
            # Our cache keeps every token, so that a prefix can be used again.
            step.attributes["sliding_window_cache"] = 0
    for name, _, shape, *_ in model.inputs:
        if head_size and name.startswith("past") and shape and not isinstance(shape[-1], int):
            shape[-1] = head_size
    _take_positions_as_an_input(model)


def length_thresholds(graph: Graph) -> list[int]:
    """The lengths of text past which the model takes another branch, in order.

    LongRoPE, as in Phi-3, picks its rotary tables so.
    """
    makers, found = _makers(graph), set()
    for test in (makers.get(step.inputs[0]) for step in graph.steps if step.op == "If"):
        if test and test.op == "Greater" and _sized(test.inputs[0], makers) == "attention_mask":
            limit = graph.constants.get(test.inputs[1])
            found |= {int(evaluate(limit).item())} if limit and limit.size == 1 else set()
    return sorted(found)


def _take_positions_as_an_input(model: Model) -> None:
    """Some exports count their rotary positions on from the length of the past. Ours is padded."""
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
    # What lies between the counts and the sines and cosines.
    angles = {step.inputs[0] for step in graph.steps if step.op in _TURNS} & derived
    for step in reversed(graph.steps):
        if not (angles - counts).isdisjoint(step.outputs):
            angles.update(derived.intersection(step.inputs))
    if not angles:
        return

    def true(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_POSITIONS if x in counts else f"\0{x}" if x in angles else x for x in names)

    # Those steps are copied, as the causal mask shares some, and must go on seeing padded counts.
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
    """The tensor that has this number as the size of an axis, or "" if it is no such number."""
    step = makers.get(name)
    if step and step.op == "Cast" and step.attributes["to"] == TensorProto.INT64:
        return _sized(step.inputs[0], makers)
    shape = makers.get(step.inputs[0]) if step and step.op == "Gather" else None
    return shape.inputs[0] if shape and shape.op == "Shape" else ""
