"""While a trace is open in a thread, calls there build a graph instead of running."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuact._core.errors import DeviceMismatchError, TraceError
from gpuact._core.view import View
from gpuact._engine.program import Handle, Program, input_node
from gpuact._graph.order import nodes_behind
from gpuact._ops.movement import overwrite, store
from gpuact._ops.node import Kind, Node, Value, copy, reshape
from gpuact._ops.pointwise import cast
from gpuact._runtime.device import Device
from gpuact._runtime.storage import Storage


class Trace:
    """A `concrete` trace has real arguments, so a value in it can be computed on demand."""

    def __init__(self, device: Device | None, concrete: bool) -> None:
        self.device = device
        self.concrete = concrete
        # The storage behind each input of the graph.
        self.sources: dict[Node, Storage] = {}
        # What each storage holds by now; a write in place gives it a new node.
        self.contents: dict[Storage, Node] = {}
        # Made inside the trace from no argument and no weight, so known already.
        self.constants: weakref.WeakSet[Storage] = weakref.WeakSet()
        # What constants were computed from. One that outlives the trace may yet be changed.
        self.folded: weakref.WeakSet[Storage] = weakref.WeakSet()
        # Stand-ins for the arguments of a compiled function.
        self.arguments: list[Storage] = []

    def argument(self, like: Storage) -> Storage:
        """A stand-in for any storage with the same layout."""
        self.device = same_device(self.device or like.device, like.device)
        storage = Storage(like.device, like.dtype, like.layout[1], None)
        self.contents[storage] = node = input_node(like)
        self.sources[node] = storage
        self.arguments.append(storage)
        return storage

    def fold(self, operands: Sequence[Storage], result: Storage) -> None:
        self.folded.update(operands)
        self.constants.add(result)

    def value_of(self, storage: Storage, view: View) -> Value:
        if storage not in self.contents:
            require_real(storage)
            self.device = same_device(self.device or storage.device, storage.device)
            self.contents[storage] = node = input_node(storage)
            self.sources[node] = storage
        return Value(self.contents[storage], view)

    def handle_of(self, value: Value, device: Device) -> Handle:
        """A tensor for a value that an op has just made."""
        if value.node.op.kind is Kind.GENERATED:
            value = copy(value)
        storage = Storage(device, value.dtype, value.node.size, None)
        self.contents[storage] = value.node
        return storage, value.view

    def write(self, storage: Storage, view: View, value: Value) -> None:
        old = self.value_of(storage, view).node
        value = cast(value, old.dtype)
        if value.size == 0:
            return
        if view.covers(old.size):
            self.contents[storage] = copy(value.permute(view.memory_order())).node
        else:
            self.contents[storage] = overwrite(old.value, view, value).node

    def writes(self) -> dict[Storage, Node]:
        """For each real storage that was written to, the store that brings it up to date."""
        return {
            storage: store(node, node.value.view, reshape(self.contents[storage].value, node.shape))
            for node, storage in self.sources.items()
            if self.contents[storage] is not node and not self.is_temporary(storage)
        }

    def is_temporary(self, storage: Storage) -> bool:
        """Whether the function makes and then overwrites it, so each replay must start afresh."""
        return not self.concrete and storage in self.constants and self.is_symbolic(storage)

    def is_constant(self, storage: Storage) -> bool:
        return storage in self.constants and not self.is_symbolic(storage)

    def is_symbolic(self, storage: Storage) -> bool:
        """Whether what the storage holds is known only as a graph."""
        return storage in self.contents and self.contents[storage] not in self.sources

    def evaluate(self, values: Sequence[Value], device: Device) -> list[Handle]:
        inputs = [node for node in nodes_behind(values) if node in self.sources]
        return Program(device, inputs, values).run(device, [self.sources[n] for n in inputs])


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    outer, active.trace = active.trace, trace
    try:
        yield
    finally:
        active.trace = outer


def require_real(storage: Storage) -> None:
    if storage.block is None and storage.layout[1]:
        raise TraceError(
            "This tensor stood for a value while ga.compile or ga.grad traced a function, so it "
            "has no elements here. Return it from that function, alone or in tuples, lists and "
            "dicts."
        )


def same_device(first: Device, second: Device) -> Device:
    if first is not second:
        raise DeviceMismatchError(
            f"The tensors are on two devices, {first} and {second}. "
            "Move one with ga.tensor(t, device=...)."
        )
    return first
