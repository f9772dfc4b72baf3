"""Describes a plan for its user: which kernels run, and what each one computes."""

from collections.abc import Iterator

from gpuact._core.errors import IndexingError
from gpuact._core.launch import workspace_sizes
from gpuact._core.sources import wrapped
from gpuact._core.view import Shape, View
from gpuact._engine.plan import Plan
from gpuact._graph.group import Group
from gpuact._ops.constant import is_constant
from gpuact._ops.movement import Take, Write
from gpuact._ops.node import Copy, Kind, Node


class Explanation:
    """The kernels that a compiled function or a model will run. Print it to list them.

    A model whose sizes or branches depend on data runs as several segments, each with its own plan.
    A segment is counted once, however often a loop runs it.
    """

    def __init__(self, *plans: Plan) -> None:
        self._plans = [plan for plan in plans if plan.groups] or plans[:1]
        self._kernels = [pair for plan in plans for pair in zip(plan.groups, plan.launches)]

    @property
    def dispatches(self) -> int:
        """How many dispatches a run takes. A large kernel may take more than one."""
        return sum(len(launches) for _, launches in self._kernels)

    @property
    def relayouts(self) -> int:
        """How many of the dispatches only move elements into another order."""
        return sum(len(launches) for group, launches in self._kernels if _is_relayout(group))

    @property
    def peak_bytes(self) -> int:
        """The bytes that intermediate values and results take. Inputs and weights do not count."""
        return max(sum(_buffer_sizes(plan)) for plan in self._plans)

    @property
    def kernels(self) -> list[tuple[str, ...]]:
        """For each kernel in turn, the names of the ops inside it."""
        return [tuple(node.op.label for node in group.members) for group, _ in self._kernels]

    @property
    def nodes(self) -> list[tuple[str, ...]]:
        """For each kernel in turn, the names of the ONNX nodes that it computes."""
        return [tuple(source.name for source in group.sources) for group, _ in self._kernels]

    def wgsl(self, kernel: int | None = None) -> str:
        """The WGSL source of the kernel with that number, or of all the kernels."""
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
    """Describes each kernel: its ops, the model's nodes, and the buffers it reads and writes."""
    filled: set[int] = set()
    for index, group in enumerate(plan.groups, first):
        yield f"{index:3}  {group.label}"
        for number, line in enumerate(wrapped(group.sources)):
            yield f"       {'' if number else 'nodes':7}{line}"
        yield from (f"       reads  {line}" for line in dict.fromkeys(_reads(plan, group)))
        read = {plan.memory.slots.get(node) for node in group.reads()}
        for node in group.stored:
            slot = plan.memory.slots[node]
            note = ", reused" if slot in filled else ""
            note = ", in place" if slot in read else note
            note = ", a part" if isinstance(node.op, Write) else note
            yield f"       writes {_buffer(plan, node)} {node.shape}{note}"
            filled.add(slot)


def _reads(plan: Plan, group: Group) -> Iterator[str]:
    inside = set(group.members)
    for reader in group.members:
        for position, (node, view) in enumerate(reader.inputs):
            if node in inside or node not in plan.memory.slots or node.op.kind is Kind.GENERATED:
                continue
            if isinstance(reader.op, Take) and position == 0:
                yield f"{_buffer(plan, node)} {_table_shape(node, view)}, by index"
            else:
                layout = "" if view.is_contiguous else f" strides {view.strides}"
                yield f"{_buffer(plan, node)} {view.shape}{layout}"


def _table_shape(node: Node, rows: View) -> Shape:
    """The shape of the table that a gather reads.

    The gather's view, `rows`, has another shape: it repeats the table for each index, and has the
    indexed axis last.
    """
    distinct = rows.without_repeats()
    shape = tuple(size for size in distinct.permute(distinct.memory_order()).shape if size != 1)
    # A tensor that is already on the device has a flat node, so only the view knows its axes.
    return node.shape if distinct.size == node.size and len(node.shape) >= len(shape) else shape


def _buffer(plan: Plan, node: Node) -> str:
    slot, inputs = plan.memory.slots[node], len(plan.inputs)
    if slot >= inputs:
        return f"buffer {slot - inputs} {node.dtype}"
    return f"{'constant' if is_constant(node) else 'input'} {slot} {node.dtype}"


def _is_relayout(group: Group) -> bool:
    copies = all(isinstance(n.op, Copy) and n.dtype == n.inputs[0].dtype for n in group.members)
    return copies and bool(group.reads())
