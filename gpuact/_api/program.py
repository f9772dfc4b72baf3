"""A plan made ready for one device, and what it takes to run it again and again."""

from collections.abc import Sequence
from typing import TypeAlias

from gpuact._core.view import View
from gpuact._graph.plan import make_plan
from gpuact._ops.node import Input, Node, Value
from gpuact._runtime.commands import prepare
from gpuact._runtime.device import Device
from gpuact._runtime.storage import Storage

# What a tensor is.
Handle: TypeAlias = tuple[Storage, View]


def input_node(storage: Storage) -> Node:
    dtype, size, padded = storage.layout
    return Node(Input(padded), (), (size,), dtype)


class Program:
    """Owns no buffer: each run takes its scratch from the pool, and gives it straight back."""

    def __init__(self, device: Device, inputs: Sequence[Node], outputs: Sequence[Value]) -> None:
        stream = device._stream
        self.plan = plan = make_plan(inputs, outputs, stream.capabilities)
        self._stretches = prepare([x for group in plan.launches for x in group], stream.pipelines)
        slots, self._sizes = plan.memory
        # The storages of a run are those of its inputs, then these: (slot, dtype, size).
        fresh = {
            node: (slots.get(node), node.dtype, node.size)
            for node, _ in plan.outputs
            if slots.get(node, len(inputs)) >= len(inputs)
        }
        self._fresh = list(fresh.values())
        position = {node: len(inputs) + index for index, node in enumerate(fresh)}
        self._outputs = [
            (position[node] if node in position else slots[node], view)
            for node, view in plan.outputs
        ]
        kept = {slot for slot, _, _ in self._fresh}
        self._scratch = [
            s for s in range(len(inputs), len(inputs) + len(self._sizes)) if s not in kept
        ]

    def run(
        self, device: Device, inputs: list[Storage], written: Storage | None = None
    ) -> list[Handle]:
        """`written` is the input that the program stores into, if there is one."""
        given = [x.usable_block() if x.layout[1] else None for x in inputs]
        blocks, ticket = device._stream.run(self._stretches, given, self._sizes, self._scratch)  # type: ignore[arg-type]
        if written is not None:
            written.ticket = ticket
            written.version += 1
        storages = inputs + [
            Storage(device, dtype, size, None if slot is None else blocks[slot], ticket)
            for slot, dtype, size in self._fresh
        ]
        return [(storages[index], view) for index, view in self._outputs]
