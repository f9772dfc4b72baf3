"""A program is a plan whose shaders are compiled for one device, ready to run many times."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, TypeAlias

from gpuact._core.dtypes import FLOAT16, DType, stored_bytes
from gpuact._core.errors import LimitError, ShaderError
from gpuact._core.launch import Capabilities
from gpuact._core.view import View
from gpuact._engine.plan import Choose, Plan, choose_default, lower_groups, make_plan
from gpuact._engine.winners import stored_choice
from gpuact._graph.order import nodes_behind
from gpuact._ops.node import Input, Node, Value
from gpuact._runtime.commands import Stretch, prepare
from gpuact._runtime.device import Device
from gpuact._runtime.pool import RESULT, STORAGE
from gpuact._runtime.round_trip import MAX_MAPPED
from gpuact._runtime.storage import Storage

# A tensor on a device: its buffer, and a view of that buffer.
Handle: TypeAlias = tuple[Storage, View]


# All that a plan knows about an input buffer: its dtype, its number of elements, and whether it is
# made of whole, aligned vec4s.
Layout: TypeAlias = tuple[DType, int, bool]


def input_node(layout: Layout) -> Node:
    dtype, size, padded = layout
    return Node(Input(padded), (), (size,), dtype)


def start_of(storage: Storage, view: View) -> int:
    """Returns the part of the view's offset that each run supplies as a uniform.

    The plan is made for the view with this many elements taken off its offset. So one plan serves a
    slice at any offset, such as each row of a matrix in turn.
    """
    if not view.offset or view.size == 0:
        return 0
    if stored_bytes(*storage.layout[:2]) > storage.device._stream.capabilities.binding_bytes:
        # A buffer this large is bound in several ranges. The offset decides which ranges, so the
        # plan must know all of it.
        return 0
    return view.offset if min(view.strides, default=0) >= 0 else view.reach()[0]


def layout_from(storage: Storage, start: int) -> Layout:
    """The layout of `storage` when it is read from element `start`, which may misalign vec4s."""
    return storage.layout if start % 4 == 0 else (*storage.layout[:2], False)


def _capabilities_for(device: Device, outputs: Sequence[Value]) -> Capabilities:
    if any(node.dtype == FLOAT16 for node in nodes_behind(outputs)):
        return device._capabilities_for_float16()
    return device._stream.capabilities


def _can_map(plan: Plan) -> bool:
    """Whether kernels may write the results straight into buffers that the host can map.

    There must be only a few results, and each needs a buffer of its own. A buffer that first holds
    intermediate values does not qualify, as a GPU may be slower on memory that the host caches. If
    any result fails the test, all are read back through a staging buffer.
    """
    slots = plan.memory.slots
    users = Counter(slot for slot in slots.values() if slot >= len(plan.inputs))
    alone = (node in slots and users[slots[node]] == 1 for node, _ in plan.outputs)
    return len(plan.outputs) <= MAX_MAPPED and all(alone)


class Program:
    """Plans a graph, compiles its shaders, and runs it.

    A program owns no buffers. Each run borrows scratch buffers from the pool, and returns them.

    Pass `for_host` only if the results go straight back to the host through `round_trip`, and never
    become tensors. Kernels may then write them into buffers that the host can map.

    `choose` picks each kernel's variant. Without it, the program uses the variants that
    `gpuact tune` has stored, and the defaults for the rest.
    """

    def __init__(
        self,
        device: Device,
        inputs: Sequence[Node],
        outputs: Sequence[Value],
        updates: Sequence[Node] = (),
        for_host: bool = False,
        choose: Choose | None = None,
    ) -> None:
        stream = device._stream
        capabilities = _capabilities_for(device, [*outputs, *(node.value for node in updates)])
        planned = partial(make_plan, inputs, outputs, capabilities, updates)
        tuned = None if choose else stored_choice(device)
        try:
            self._prepare(device, planned(choose or tuned or choose_default))
        except (ShaderError, LimitError):
            if not tuned:
                raise
            # The tuner tested a variant on one group of ops, and it may fail on a similar group
            # that shares its key. Fall back to the defaults.
            self._prepare(device, planned(choose_default))
        plan = self.plan
        _, slots, sizes = plan.memory
        # The results that need new storage, as (slot, dtype, size).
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
        mapped = kept if for_host and stream.capabilities.mappable and _can_map(plan) else ()
        self._needs = [
            (stream.pool.size_class(size), RESULT if slot in mapped else STORAGE)
            for slot, size in enumerate(sizes, len(inputs))
        ]
        # Scratch buffers go back to the pool in reverse, so that the next run gets the same buffers
        # in the same order and can reuse its bind groups.
        self._scratch = [s for s in range(len(inputs), len(inputs) + len(sizes)) if s not in kept]
        self._scratch.reverse()
        self._written = [slots[node] for node in plan.updates]

    def _prepare(self, device: Device, plan: Plan) -> None:
        launches = [x for group in plan.launches for x in group]
        self._stretches = prepare(launches, device._stream.pipelines)
        self.plan = plan

    def choose_again(self, device: Device, choose: Choose) -> None:
        """Picks the variants again, so that the tuner can time a model both tuned and untuned."""
        plan = self.plan
        launches = lower_groups(plan.groups, plan.memory, plan.capabilities, choose)
        self._prepare(device, plan._replace(launches=launches))

    def run(
        self,
        device: Device,
        inputs: list[Storage],
        numbers: Sequence[float] = (),
        starts: Mapping[int, int] = MappingProxyType({}),
    ) -> list[Handle]:
        """Records the program's dispatches on the device's stream, and returns its results.

        `numbers` are the values of the graph's scalar variables. `starts` maps an input's position
        to its `start_of`, where that is not 0.
        """
        if device._watch:
            device._watch(self, inputs, numbers, starts)
        stretches: Sequence[Stretch] = self._stretches
        if numbers or starts:
            stretches = [stretch.for_run(numbers, starts) for stretch in stretches]
        blocks: list[Any] = [x.block for x in inputs]
        try:
            device._stream.run(stretches, blocks, self._needs, self._scratch, self._written)
        finally:
            # Count a write only once it is recorded. Another thread that sees the new version
            # number can then also read the new elements.
            for index in self._written:
                inputs[index].version += 1
        storages = inputs.copy()
        for slot, dtype, size in self._fresh:
            storages.append(Storage(device, dtype, size, None if slot is None else blocks[slot]))
        return [
            (storages[index], view.shifted(starts[index]) if index in starts else view)
            for index, view in self._outputs
        ]
