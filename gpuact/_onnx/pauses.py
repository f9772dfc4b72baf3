"""How the building of a graph stops where it needs something that only a run can give.

The graph so far becomes a *segment*. At each run the host then does the pause's work, and its
results are feeds of the next segment, which is built from the paused step on.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gpuact._graph.steps.graph import Step
from gpuact._onnx.values import AnyValue

if TYPE_CHECKING:
    from gpuact._onnx.feeds import Feed

# Takes the `Run`, and then a feed for each operand.
Work: TypeAlias = Callable[..., "Sequence[Feed]"]
# What a step got from its earlier pauses, by how many questions it had asked before each.
Answers: TypeAlias = Mapping[int, Sequence[Any]]


class Frame(NamedTuple):
    """What is left of one graph, function or branch. The first step is the one under way."""

    steps: Sequence[Step]
    outputs: Sequence[str]
    scope: dict[str, AnyValue]


class Paused(Exception):
    """With no `work`, the one operand is to be read back."""

    def __init__(
        self, work: Work | None, operands: Sequence[AnyValue], turn: int, answers: Answers
    ) -> None:
        self.work, self.operands, self.turn, self.answers = work, operands, turn, answers
        # Each graph that the exception leaves adds its own, so the innermost is first.
        self.frames: list[Frame] = []
