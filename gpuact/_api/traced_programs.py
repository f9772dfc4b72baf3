"""Runs the graphs that `ga.grad` and `ga.vjp` trace outside `ga.compile`.

They trace the user's function again at every call. To avoid planning it again too, programs are
cached by the structure of the graph. As in an eager call, scalar values and offsets into the inputs
are left out of the cache key, and are passed at run time.
"""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuact._core.cache import BoundedCache
from gpuact._core.dtypes import FLOAT32, INT64
from gpuact._core.numbers import Variable
from gpuact._core.view import View
from gpuact._engine.program import Handle, Program, input_node, layout_from, start_of
from gpuact._graph.order import nodes_behind
from gpuact._ops.attention import Attention
from gpuact._ops.node import Empty, Node, Op, Scalar, Value
from gpuact._ops.normalize import Standardize
from gpuact._ops.pointwise import Call
from gpuact._runtime.device import Device
from gpuact._runtime.storage import Storage

MAX_CACHED_GRAPHS = 128

_programs: weakref.WeakKeyDictionary[Device, BoundedCache[Program]] = weakref.WeakKeyDictionary()


def run_graph(
    device: Device,
    storages: Mapping[Node, Storage],
    values: Sequence[Value],
    updates: Sequence[Node],
) -> list[Handle]:
    """Computes `values`, and performs the writes in `updates`.

    `storages` maps each input node of the graph to its data.
    """
    results = [*values, *(node.value for node in updates)]
    order = nodes_behind(results)
    inputs = [node for node in order if node in storages]
    starts = _starts([*results, *(x for node in order for x in node.inputs)], storages)
    position = {node: index for index, node in enumerate(order)}
    numbers: list[Any] = []

    def edges(values: Sequence[Value]) -> tuple[tuple[int, View], ...]:
        return tuple(
            [(position[x], view.shifted(-starts[x]) if x in starts else view) for x, view in values]
        )

    def described(node: Node) -> Hashable:
        if node in storages:
            return (layout_from(storages[node], starts.get(node, 0)),)
        return _without_numbers(node.op, numbers), edges(node.inputs), node.shape, node.dtype

    key = (tuple(map(described, order)), edges(results), len(values))
    cache = _programs.get(device)
    if cache is None:
        cache = _programs.setdefault(device, BoundedCache(MAX_CACHED_GRAPHS))
    program = cache.get(key)
    if program is None:
        # In a forked child, raise now. The cache's lock may have been held at the fork, and the
        # child must not wait for it.
        device._stream.health.check()
        program = cache.get_or_make(key, lambda: _planned(device, *key))
    moved = {index: starts[node] for index, node in enumerate(inputs) if node in starts}
    return program.run(device, [storages[node] for node in inputs], numbers, moved)


def _starts(values: Sequence[Value], storages: Mapping[Node, Storage]) -> dict[Node, int]:
    """Returns the lowest offset that the graph uses in each input, for those where it is not 0."""
    lowest: dict[Node, int] = {}
    for node, view in values:
        if node in storages:
            start = start_of(storages[node], view)
            lowest[node] = min(start, lowest.get(node, start))
    return {node: start for node, start in lowest.items() if start}


def _without_numbers(op: Op, numbers: list[Any]) -> Op | None:
    """Returns `op` with a variable in place of each scalar. The scalars are added to `numbers`."""

    def variable(number: Any) -> Variable:
        numbers.append(number)
        return Variable(len(numbers) - 1, float, FLOAT32)

    match op:
        case Scalar() if isinstance(op.number, int):
            return Scalar(replace(variable(op.number), type=int, dtype=INT64))
        case Scalar():
            return Scalar(variable(op.number))
        case Call() if op.arguments:
            return replace(op, arguments=tuple(map(variable, op.arguments)))
        case Standardize():
            return replace(op, eps=variable(op.eps))
        case Attention():
            return replace(op, scale=variable(op.scale))
        case Empty():
            # Two `Empty` ops never compare equal, so a key that held one would never match. None
            # takes its place in the key.
            return None
    return op


def _planned(device: Device, described: Sequence[Any], edges: Sequence[Any], count: int) -> Program:
    """Rebuilds a graph from its cache key, and plans it.

    Building from the key guarantees that the program depends on nothing that the key leaves out.
    """
    nodes: list[Node] = []
    inputs: list[Node] = []
    for description in described:
        if len(description) == 1:
            inputs.append(input_node(*description))
            nodes.append(inputs[-1])
        else:
            op, operands, shape, dtype = description
            values = [Value(nodes[index], view) for index, view in operands]
            nodes.append(Node(op or Empty(), values, shape, dtype))
    results = [Value(nodes[index], view) for index, view in edges]
    return Program(device, inputs, results[:count], [x.node for x in results[count:]])
