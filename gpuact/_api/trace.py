"""While a trace is open in a thread, calls there build a graph instead of running."""

import threading
import weakref
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuact._api.traced_programs import run_graph
from gpuact._core.dtypes import is_float
from gpuact._core.errors import DeviceMismatchError, GradientError, TraceError
from gpuact._core.view import View
from gpuact._engine.program import Handle, Layout, input_node, layout_from
from gpuact._graph.order import nodes_behind, postorder
from gpuact._graph.rewrite import substitute, with_inputs
from gpuact._ops.movement import Store, store
from gpuact._ops.node import Kind, Node, Value, copy, reshape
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
        self.contents: weakref.WeakKeyDictionary[Storage, Node] = weakref.WeakKeyDictionary()
        # For each source, the last of the writes into its own buffer.
        self._stored: dict[Storage, Node] = {}
        # The indices, with the lengths of their axes, whose range is already being checked.
        self.checked: set[tuple[Value, int]] = set()
        # The nodes that tensors still stand for, and those of them that reads have computed.
        self._held: weakref.WeakValueDictionary[Node, Storage] = weakref.WeakValueDictionary()
        self._computed: dict[Node, Node] = {}
        self._computed_storages: dict[Node, Storage] = {}
        # Made inside the trace from no argument and no weight, so known already.
        self.constants: weakref.WeakSet[Storage] = weakref.WeakSet()
        # What constants were computed from. One that outlives the trace may yet be changed.
        self.folded: weakref.WeakSet[Storage] = weakref.WeakSet()
        # Stand-ins for the arguments of a compiled function.
        self.arguments: list[Storage] = []
        # The arguments of the functions that are being differentiated at this moment.
        self.varying: list[Node] = []
        # Kept to be raised again, as `np.array_equal` takes any error for an answer of False.
        self.refused_read: GradientError | None = None

    def argument(self, like: Storage, start: int = 0) -> Storage:
        """A stand-in for any storage with the same layout, taken to begin at `start`."""
        storage = Storage(like.device, like.dtype, like.layout[1], None)
        self._add_source(storage, layout_from(like, start))
        self.arguments.append(storage)
        return storage

    def _add_source(self, storage: Storage, layout: Layout) -> None:
        self.device = same_device(self.device or storage.device, storage.device)
        self.contents[storage] = self._stored[storage] = node = input_node(layout)
        self.sources[node] = storage

    def fold(self, operands: Sequence[Storage], result: Storage) -> None:
        self.folded.update(operands)
        self.constants.add(result)

    def value_of(self, storage: Storage, view: View) -> Value:
        if storage not in self.contents:
            require_real(storage)
            self._add_source(storage, storage.layout)
        return Value(self.contents[storage], view)

    def handle_of(self, value: Value, device: Device) -> Handle:
        """A tensor for a value that an op has just made."""
        if value.node.op.kind is Kind.GENERATED:
            value = copy(value)
        storage = Storage(device, value.dtype, value.node.size, None)
        self._hold(storage, value.node)
        return storage, value.view

    def _hold(self, storage: Storage, node: Node) -> None:
        if self.concrete:
            # After a write, no tensor stands for the earlier contents.
            if storage in self.contents:
                self._held.pop(self.contents[storage], None)
            self._held[node] = storage
        self.contents[storage] = node

    def write(self, storage: Storage, written: Node) -> None:
        """`written` is the storage's contents after one more write, unless that wrote nothing."""
        if written is self.contents[storage]:
            return
        if isinstance(written.op, Store) and written.op.view.covers(written.size):
            # Later ops take the value itself, and fuse with it. It is stored only when it must be.
            written = copy(written.inputs[1]).node
        elif storage in self._stored:
            written = with_inputs(written, (self._up_to_date(storage).value, *written.inputs[1:]))
            self._stored[storage] = written
        self._hold(storage, written)

    def _up_to_date(self, storage: Storage) -> Node:
        """The chain of writes that puts a source's present contents into its own buffer."""
        stored, contents = self._stored[storage], self.contents[storage]
        if contents is stored:
            return stored
        return store(stored, stored.value.view, reshape(contents.value, stored.shape))

    def writes(self) -> dict[Storage, Node]:
        """For each real storage that was written to, what brings it up to date."""
        return {
            storage: self._up_to_date(storage)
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

    def has_gradient(self, storage: Storage) -> bool:
        """Whether floats alone lead from a differentiated argument to what the storage holds."""
        if not (self.varying and is_float(storage.dtype) and storage in self.contents):
            return False
        behind = postorder(
            [self.contents[storage]],
            lambda node: [x.node for x in node.inputs if is_float(x.dtype)],
        )
        return not set(self.varying).isdisjoint(behind)

    def evaluate(
        self, values: Sequence[Value], device: Device, updates: Sequence[Node] = ()
    ) -> list[Handle]:
        return run_graph(device, ChainMap(self.sources, self._computed_storages), values, updates)

    def read(self, storage: Storage) -> Storage:
        """The elements that a stand-in holds by now.

        What other tensors stand for is kept too, so that the next read starts from there.
        """
        wanted = self.contents[storage]
        behind = nodes_behind([wanted.value], known=self._computed)
        kept = [node for node in behind if node is wanted or (node.inputs and node in self._held)]
        values = substitute([node.value for node in kept], self._computed)
        for node, (result, _) in zip(kept, self.evaluate(values, storage.device)):
            self._computed[node] = leaf = input_node(result.layout)
            self._computed_storages[leaf] = result
        return self._computed_storages[self._computed[wanted]]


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


def refuse_to_lose_gradient(storage: Storage) -> None:
    """For a read that the user may not know of, such as NumPy's of a list of tensors."""
    if active.trace is not None and active.trace.has_gradient(storage):
        active.trace.refused_read = GradientError(
            "This tensor is being differentiated, and it would lose its gradient in a list, a "
            "NumPy function, a pickle or a move to another device. Keep to gpuact's functions, "
            "and join tensors with ga.stack. To take it as a constant, call .numpy()."
        )
        raise active.trace.refused_read


def same_device(first: Device, second: Device) -> Device:
    if first is not second:
        raise DeviceMismatchError(
            f"The tensors are on two devices, {first} and {second}. "
            "Move one with ga.tensor(t, device=...)."
        )
    return first
