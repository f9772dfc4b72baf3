"""Pauses: how building a model's graph stops when it needs a value that only a run can give.

For example, the output shape of NonZero depends on the data. The operator raises `Paused`, and the
graph built so far becomes a *segment*. At each run the host executes that segment, and then does
the pause's work, such as reading a count back or running a loop. The results are inputs of the next
segment, which is built starting from the step that paused.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gpuact._graph.steps.graph import Step
from gpuact._onnx.values import AnyValue

if TYPE_CHECKING:
    from gpuact._onnx.feeds import Feed

# What the host does at a pause. It is called with the `Run`, and then each operand's value.
Work: TypeAlias = Callable[..., "Sequence[Feed]"]
# The results of a step's earlier pauses. The key is the question's turn: how many questions the
# step had put to `Knowledge` before it.
Answers: TypeAlias = Mapping[int, Sequence[Any]]


class Frame(NamedTuple):
    """The steps of a graph, function or branch that remain to be built, current step first."""

    steps: Sequence[Step]
    outputs: Sequence[str]
    scope: dict[str, AnyValue]


class Paused(Exception):
    """Raised to end the current segment. At each run, the host then calls `work` on `operands`.

    If `work` is None, the host reads the single operand back from the device instead.
    """

    def __init__(
        self, work: Work | None, operands: Sequence[AnyValue], turn: int, answers: Answers
    ) -> None:
        self.work, self.operands, self.turn, self.answers = work, operands, turn, answers
        # Each graph that the exception passes through appends its frame, innermost first.
        self.frames: list[Frame] = []
