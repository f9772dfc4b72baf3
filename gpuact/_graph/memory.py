"""Gives each stored value a buffer, and reuses the buffers of values that are no longer needed.

A value takes the first of these that exists:
1. The buffer of one of its kernel's operands, in place. The operand must have the same size and
   dtype, no later kernel may read it, and each invocation must read only the element it overwrites.
2. The smallest free buffer that is large enough, unless that is wastefully large.
3. The largest free buffer that is too small, which is then made larger.
4. A new buffer.

The buffers of inputs and results are never reused. Gradients need no special care: autodiff has
already added them to the graph, so a value that a gradient reads stays alive like any other.
"""

import bisect
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import NamedTuple

from gpuact._core.dtypes import stored_bytes
from gpuact._graph.group import Group
from gpuact._ops.movement import Write
from gpuact._ops.node import Input, Node, Value

# An intermediate value may use a buffer up to this many times its size. A result may not, because
# it would keep the wasted memory after the call.
_MAX_SLACK = 4


class Memory(NamedTuple):
    """The buffer of each node, as a slot number.

    The plan's inputs have the first slots. `sizes` gives the bytes of each slot after those.
    """

    inputs: tuple[Node, ...]
    slots: MutableMapping[Node, int]
    sizes: list[int]

    def is_padded(self, slot: int) -> bool:
        """Whether the buffer is made of whole, aligned vec4s. An input's buffer may not be."""
        op = self.inputs[slot].op if slot < len(self.inputs) else None
        return not isinstance(op, Input) or op.padded

    @property
    def first_workspace(self) -> int:
        """The first slot for workspaces: buffers that pass data between one group's dispatches."""
        return len(self.inputs) + len(self.sizes)

    def with_workspace(self, *nodes: Node) -> "Memory":
        extra = {node: slot for slot, node in enumerate(nodes, self.first_workspace)}
        return self._replace(slots=ChainMap(extra, self.slots))


def assign_memory(
    inputs: Sequence[Node], groups: Sequence[Group], outputs: Sequence[Value]
) -> Memory:
    owner = _owners(groups)
    last_use = {
        owner.get(node, node): index
        for index, group in enumerate(groups)
        for node in (*group.reads(), *group.stored)
    }
    results = {owner.get(x.node, x.node) for x in outputs}
    last_use.update((node, len(groups)) for node in (*inputs, *results))
    slots = {node: slot for slot, node in enumerate(inputs)}
    sizes = [0] * len(inputs)
    free: list[tuple[int, int]] = []
    for index, group in enumerate(groups):
        read = dict.fromkeys(owner.get(node, node) for node in group.reads())
        dying = [node for node in read if last_use[node] == index and node in slots]
        for node in group.stored:
            home = owner.get(node, node)
            if home not in slots:
                needed = stored_bytes(node.dtype, node.size)
                most = needed if home in results else needed * _MAX_SLACK
                donor = next((x for x in dying if _can_overwrite(group, x, node)), None)
                if donor and (home not in results or sizes[slots[donor]] <= most):
                    dying.remove(donor)
                    slots[home] = slots[donor]
                else:
                    slots[home] = _claim(free, sizes, needed, most)
            slots[node] = slots[home]
        for node in dying:
            bisect.insort(free, (sizes[slots[node]], slots[node]))
    return Memory(tuple(inputs), slots, sizes[len(inputs) :])


def _owners(groups: Sequence[Group]) -> dict[Node, Node]:
    """For each write, the node whose buffer it writes into."""
    owner: dict[Node, Node] = {}
    for node in (node for group in groups for node in group.stored if isinstance(node.op, Write)):
        target = node.inputs[0].node
        owner[node] = owner.get(target, target)
    return owner


def _can_overwrite(group: Group, source: Node, target: Node) -> bool:
    alike = (source.size, source.dtype) == (target.size, target.dtype)
    in_epilogue = source in group.epilogue.chains and not isinstance(target.op, Write)
    return alike and in_epilogue and group.can_overwrite(source, target)


def _claim(free: list[tuple[int, int]], sizes: list[int], needed: int, most: int) -> int:
    """Picks a slot by rules 2 to 4 above. `free` is a sorted list of (bytes, slot)."""
    at = bisect.bisect_left(free, (needed, 0))
    if at == len(free) or free[at][0] > most:
        at -= 1
    if at < 0:
        sizes.append(needed)
        return len(sizes) - 1
    size, slot = free.pop(at)
    sizes[slot] = max(size, needed)
    return slot
