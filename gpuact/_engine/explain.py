"""A plan, in words."""

from gpuact._core.errors import IndexingError
from gpuact._engine.plan import Plan
from gpuact._graph.group import Group
from gpuact._ops.movement import Write
from gpuact._ops.node import Copy, Kind, Node


class Explanation:
    """What a compiled function or a model will run. Print it for a line on each kernel."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def dispatches(self) -> int:
        return sum(map(len, self._plan.launches))

    @property
    def relayouts(self) -> int:
        """How many of the dispatches only move elements into another order."""
        kernels = zip(self._plan.groups, self._plan.launches)
        return sum(len(launches) for group, launches in kernels if _is_relayout(group))

    @property
    def peak_bytes(self) -> int:
        """The memory of scratch and results. Inputs and weights are not counted."""
        return sum(self._plan.memory.sizes)

    @property
    def kernels(self) -> list[tuple[str, ...]]:
        """For each kernel in turn, the names of the ops inside it."""
        return [tuple(node.op.label for node in group.members) for group in self._plan.groups]

    def wgsl(self, kernel: int | None = None) -> str:
        """The shader of one kernel, or of all."""
        every = range(len(self._plan.groups))
        if kernel is not None and kernel not in every:
            raise IndexingError(f"wgsl: the plan has {len(every)} kernels, from 0; not {kernel!r}.")
        chosen = every if kernel is None else (every.index(kernel),)
        return "\n".join(f"// Kernel {n}\n{self._plan.launches[n][0].source}" for n in chosen)

    def __str__(self) -> str:
        plan = self._plan
        lines = [
            f"{self.dispatches} dispatches, {self.relayouts} relayouts, "
            f"{self.peak_bytes:,} bytes at the peak in {len(plan.memory.sizes)} buffers"
        ]
        filled: set[int] = set()
        for index, group in enumerate(plan.groups):
            lines.append(f"{index:3}  {group.label}")
            inside = set(group.members)
            views = {x: None for node in group.members for x in node.inputs if x.node not in inside}
            for node, view in views:
                if node in plan.memory.slots and node.op.kind is not Kind.GENERATED:
                    layout = "" if view.is_contiguous else f" strides {view.strides}"
                    lines.append(f"       reads  {self._place(node)} {view.shape}{layout}")
            read = {plan.memory.slots.get(node) for node in group.reads()}
            for node in group.stored:
                slot = plan.memory.slots[node]
                note = ", reused" if slot in filled else ""
                note = ", in place" if slot in read else note
                note = ", a part" if isinstance(node.op, Write) else note
                lines.append(f"       writes {self._place(node)} {node.shape}{note}")
                filled.add(slot)
        return "\n".join(lines)

    __repr__ = __str__

    def _place(self, node: Node) -> str:
        slot, inputs = self._plan.memory.slots[node], len(self._plan.inputs)
        return f"{f'input {slot}' if slot < inputs else f'buffer {slot - inputs}'} {node.dtype}"


def _is_relayout(group: Group) -> bool:
    copies = all(isinstance(n.op, Copy) and n.dtype == n.inputs[0].dtype for n in group.members)
    return copies and bool(group.reads())
