"""A plan, in words."""

from collections.abc import Iterator

from gpuact._core.errors import IndexingError
from gpuact._core.launch import workspace_sizes
from gpuact._engine.plan import Plan
from gpuact._graph.group import Group
from gpuact._ops.movement import Write
from gpuact._ops.node import Copy, Kind, Node


class Explanation:
    """What a compiled function or a model will run. Print it for a line on each kernel.

    A model whose sizes or branches depend on data has a plan for each segment. Each counts once,
    however often a loop runs it.
    """

    def __init__(self, *plans: Plan) -> None:
        self._plans = [plan for plan in plans if plan.groups] or plans[:1]
        self._kernels = [pair for plan in plans for pair in zip(plan.groups, plan.launches)]

    @property
    def dispatches(self) -> int:
        return sum(len(launches) for _, launches in self._kernels)

    @property
    def relayouts(self) -> int:
        """How many of the dispatches only move elements into another order."""
        return sum(len(launches) for group, launches in self._kernels if _is_relayout(group))

    @property
    def peak_bytes(self) -> int:
        """The memory of scratch and results. Inputs and weights are not counted."""
        return max(sum(_buffer_sizes(plan)) for plan in self._plans)

    @property
    def kernels(self) -> list[tuple[str, ...]]:
        """For each kernel in turn, the names of the ops inside it."""
        return [tuple(node.op.label for node in group.members) for group, _ in self._kernels]

    def wgsl(self, kernel: int | None = None) -> str:
        """The shader of one kernel, or of all."""
        every = range(len(self._kernels))
        if kernel is not None and kernel not in every:
            raise IndexingError(f"wgsl: the plan has {len(every)} kernels, from 0; not {kernel!r}.")
        chosen = every if kernel is None else (every.index(kernel),)
        return "\n".join(f"// Kernel {n}\n{self._kernels[n][1][0].source}" for n in chosen)

    def __str__(self) -> str:
        buffers = max(len(_buffer_sizes(plan)) for plan in self._plans)
        lines = [
            f"{self.dispatches} dispatches, {self.relayouts} relayouts, "
            f"{self.peak_bytes:,} bytes at the peak in {buffers} buffers"
        ]
        first = 0
        for number, plan in enumerate(self._plans, 1):
            if len(self._plans) > 1:
                lines.append(f"Segment {number} of {len(self._plans)}")
            lines += _lines(plan, first)
            first += len(plan.groups)
        return "\n".join(lines)

    __repr__ = __str__


def _buffer_sizes(plan: Plan) -> list[int]:
    return [*plan.memory.sizes, *workspace_sizes(x for group in plan.launches for x in group)]


def _lines(plan: Plan, first: int) -> Iterator[str]:
    filled: set[int] = set()
    for index, group in enumerate(plan.groups, first):
        yield f"{index:3}  {group.label}"
        inside = set(group.members)
        views = {x: None for node in group.members for x in node.inputs if x.node not in inside}
        for node, view in views:
            if node in plan.memory.slots and node.op.kind is not Kind.GENERATED:
                layout = "" if view.is_contiguous else f" strides {view.strides}"
                yield f"       reads  {_place(plan, node)} {view.shape}{layout}"
        read = {plan.memory.slots.get(node) for node in group.reads()}
        for node in group.stored:
            slot = plan.memory.slots[node]
            note = ", reused" if slot in filled else ""
            note = ", in place" if slot in read else note
            note = ", a part" if isinstance(node.op, Write) else note
            yield f"       writes {_place(plan, node)} {node.shape}{note}"
            filled.add(slot)


def _place(plan: Plan, node: Node) -> str:
    slot, inputs = plan.memory.slots[node], len(plan.inputs)
    return f"{f'input {slot}' if slot < inputs else f'buffer {slot - inputs}'} {node.dtype}"


def _is_relayout(group: Group) -> bool:
    copies = all(isinstance(n.op, Copy) and n.dtype == n.inputs[0].dtype for n in group.members)
    return copies and bool(group.reads())
