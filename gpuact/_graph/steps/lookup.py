"""Look-ups that rewrites of steps share: which step makes a value, and what a constant holds."""

from collections import Counter
from typing import Any

from gpuact._core.dtypes import Array
from gpuact._core.sources import Sources
from gpuact._graph.evaluate import evaluate
from gpuact._graph.order import postorder
from gpuact._graph.steps.graph import Graph, Step
from gpuact._ops.constant import MAX_ON_HOST, constant
from gpuact._ops.node import Value


class Lookup:
    """Finds a graph's steps and constants by the names of their values.

    It ignores steps from before opset 7, which broadcast differently, and steps with opset 0.
    """

    def __init__(self, graph: Graph) -> None:
        self.constants = graph.constants
        self.makers = {step.outputs[0]: step for step in graph.steps if step.opset >= 7}
        self.uses = Counter([*graph.outputs, *(x for step in graph.steps for x in step.reads)])

    def made_by(self, name: str, *ops: str) -> Step | None:
        """The step that makes the value `name`, if its operator is one of `ops`."""
        step = self.makers.get(name) if name else None
        return step if step and step.op in ops else None

    def sources_between(self, start: str, end: str) -> Sources:
        """The ONNX nodes of the steps that compute `end` from `start` and constants, in order."""

        def is_inside(name: str) -> bool:
            return name not in (start, "") and name in self.makers

        names = postorder(
            filter(is_inside, [end]), lambda x: filter(is_inside, self.makers[x].inputs)
        )
        return tuple(source for name in names for source in self.makers[name].sources)

    def array(self, name: str) -> Array | None:
        """The elements of the constant `name`. None if it is no constant, or is too large."""
        value = self.constants.get(name)
        return None if value is None or value.size > MAX_ON_HOST else evaluate(value)

    def listed(self, step: Step, position: int, attribute: str) -> list[Any] | None:
        """A list such as `axes`, which is an input in new opsets and an attribute in old ones.

        Returns None if it is an input that is not constant.
        """
        if not any(step.inputs[position : position + 1]):
            return list(step.attributes.get(attribute, ()))
        array = self.array(step.inputs[position])
        return None if array is None or array.ndim > 1 else list(array.reshape(-1).tolist())

    def add_constant(self, array: Array) -> str:
        return self.add_value(constant(array))

    def add_value(self, value: Value) -> str:
        name = self.new_name()
        self.constants[name] = value
        return name

    def new_name(self) -> str:
        name = f"folded {len(self.uses)}"
        while name in self.uses or name in self.constants or name in self.makers:
            name += "'"
        self.uses[name] = 0
        return name
