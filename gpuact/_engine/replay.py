"""Lets the tuner rerun a model's kernels one at a time, on scratch buffers.

Each kernel gets the operands that the kernels before it compute from the model's real inputs.
Random data would not do: indices must be in range, sequence lengths must be right, and floats must
have their usual magnitudes.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuact._core.dtypes import UINT32, Array, from_stored, stored_bytes
from gpuact._core.launch import Launch, ceil_div
from gpuact._core.view import View
from gpuact._engine.plan import Plan
from gpuact._engine.program import Program
from gpuact._graph.group import Group
from gpuact._kernels.families import lower, variants
from gpuact._kernels.variant import Variant
from gpuact._ops.node import Kind, Node
from gpuact._runtime.commands import Stretch, prepare
from gpuact._runtime.device import Device
from gpuact._runtime.storage import Storage, allocate, download, fill

# Result buffers start with these bits, which are NaN in float32 and float16. So an element that a
# variant fails to write cannot pass for a result.
_UNWRITTEN = np.uint32(0xFFFFFFFF)


class Call(NamedTuple):
    """The arguments of `Program.run`."""

    program: Program
    inputs: Sequence[Storage]
    numbers: Sequence[float] = ()
    starts: Mapping[int, int] = {}


@contextmanager
def recording(device: Device) -> Iterator[dict[Program, Call]]:
    """Collects the last call of each program that runs inside the `with` block."""
    calls: dict[Program, Call] = {}

    def note(program: Program, inputs: list[Storage], *rest: Any) -> None:
        calls[program] = Call(program, tuple(inputs), *rest)

    device._watch = note
    try:
        yield calls
    finally:
        device._watch = None


class Replay:
    """Steps through one recorded call, a group (one kernel's fused ops) at a time.

    It never writes to the call's inputs.
    """

    def __init__(self, device: Device, call: Call) -> None:
        self.device, self._call = device, call
        self.plan = call.program.plan
        memory = self.plan.memory
        self.storages = [*call.inputs, *(_scratch(device, size) for size in memory.sizes)]
        for slot in {memory.slots[node] for node in self.plan.updates}:
            given = call.inputs[slot]
            if given.block is not None:
                self.storages[slot] = _scratch(device, given.block.size)
                _copy(given, self.storages[slot])
        self._done = 0

    def trial(self, index: int) -> "Trial":
        """Runs the groups before `index`, and returns a `Trial` of the group at `index`.

        `index` must not decrease from one call to the next.
        """
        groups = self.plan.groups
        for group in groups[self._done : index]:
            default = variants(group, self.plan.capabilities)[0]
            self.run(self.prepared(self.lowered(group, default)), self.storages)
        self._done = index
        return Trial(self, groups[index])

    def lowered(self, group: Group, variant: Variant) -> list[Launch]:
        return lower(group, variant, self.plan.memory, self.plan.capabilities)

    def prepared(self, launches: Sequence[Launch]) -> list[Stretch]:
        stretches = prepare(launches, self.device._stream.pipelines)
        return [x.for_run(self._call.numbers, self._call.starts) for x in stretches]

    def run(self, stretches: Sequence[Stretch], storages: Sequence[Storage]) -> None:
        self.device._stream.run(stretches, [x.block for x in storages], (), (), ())


class Trial:
    """Runs one group repeatedly. It writes to its own buffers, which `reset` can restore."""

    def __init__(self, replay: Replay, group: Group) -> None:
        self.replay, self.group = replay, group
        slots, device = replay.plan.memory.slots, replay.device
        self.storages = list(replay.storages)
        self._written = {slots[node] for node in group.stored}
        self._in_place = self._written & {slots.get(node) for node in group.reads()}
        for slot in self._written:
            start = replay.storages[slot]
            assert start.block is not None
            self.storages[slot] = _scratch(device, start.block.size)
            if slot not in self._in_place:
                _spoiled(start)

    def reset(self, everything: bool = False) -> None:
        """Undoes the group's in-place writes or, with `everything`, all its writes."""
        for slot in self._written if everything else self._in_place:
            _copy(self.replay.storages[slot], self.storages[slot])

    def run(self, stretches: Sequence[Stretch]) -> None:
        self.replay.run(stretches, self.storages)

    def results(self, stretches: Sequence[Stretch]) -> list[Array]:
        """What the group's stored nodes hold after one run, each as a flat array."""
        self.reset(everything=True)
        # Use fresh workspaces. Pooled ones would still hold the last variant's intermediate values,
        # which could hide a missing write.
        sizes = stretches[0].workspaces if stretches else ()
        workspaces = [_spoiled(_scratch(self.replay.device, size)) for size in sizes]
        self.replay.run([x._replace(workspaces=()) for x in stretches], self.storages + workspaces)
        nodes, slots = self.group.stored, self.replay.plan.memory.slots
        counts = [ceil_div(stored_bytes(node.dtype, node.size), 4) for node in nodes]
        words = download(
            [(self.storages[slots[x]], View.row_major((n,))) for x, n in zip(nodes, counts)]
        )
        arrays = [from_stored(x, node.dtype, node.size) for x, node in zip(words, nodes)]
        if self.group.anchor and self.group.anchor.op.kind is Kind.ROUTINE:
            # The result buffer of a routine, such as an LSTM, also holds scratch space, which each
            # variant uses in its own way. Zero that space, so that only real results are compared.
            for array, node in zip(arrays, nodes):
                array[~_elements_read(self.replay.plan, node)] = 0
        return arrays


def _elements_read(plan: Plan, node: Node) -> Array:
    is_read = np.zeros(node.size, bool)
    readers = (x for group in plan.groups for member in group.members for x in member.inputs)
    for source, view in (*readers, *plan.outputs):
        if source is node and view.size:
            unbroadcast = tuple(slice(None if stride else 1) for stride in view.strides)
            view.of(is_read)[unbroadcast] = True
    return is_read


def _scratch(device: Device, size: int) -> Storage:
    return allocate((ceil_div(size, 4),), UINT32, device)


def _spoiled(scratch: Storage) -> Storage:
    """Fills the buffer with `_UNWRITTEN`."""
    fill(scratch, np.broadcast_to(_UNWRITTEN, scratch.layout[1]))
    return scratch


def _copy(source: Storage, target: Storage) -> None:
    assert source.block is not None and target.block is not None
    source.device._stream.copy(source.block, target.block, source.block.size)
