"""Tracing: while a trace is active in a thread, that thread's ops build a graph instead of running.

A tensor is a view of a *storage*, which normally owns a buffer on the device. A traced op returns a
*stand-in* instead: a tensor whose storage has no buffer, and refers to a node of the graph. A
*source* is a storage that is an input of the graph, such as an argument or a weight.
"""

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
    """The graph that one traced call builds, with the link between its nodes and storages.

    `ga.grad` and `ga.vjp` make a `concrete` trace: its arguments hold real data, so any value in it
    can be computed on demand. The trace of `ga.compile` is not concrete.
    """

    def __init__(self, device: Device | None, concrete: bool) -> None:
        self.device = device
        self.concrete = concrete
        # The storage behind each input of the graph.
        self.sources: dict[Node, Storage] = {}
        # The node that each storage currently holds. A write in place replaces that node.
        self.contents: weakref.WeakKeyDictionary[Storage, Node] = weakref.WeakKeyDictionary()
        # For each source, the node for what its buffer holds: the latest write into the buffer, or
        # else the input node. This lags behind `contents` when `write` has put off a store.
        self._stored: dict[Storage, Node] = {}
        # The pairs of (index tensor, axis length) that already have a range check in the graph.
        self.checked: set[tuple[Value, int]] = set()
        # The nodes that live tensors refer to. Only a concrete trace fills this in.
        self._held: weakref.WeakValueDictionary[Node, Storage] = weakref.WeakValueDictionary()
        # For each node that `read` has computed, an input node to use in its place, and the storage
        # behind that input node.
        self._computed: dict[Node, Node] = {}
        self._computed_storages: dict[Node, Storage] = {}
        # Storages made during the trace that depend on no argument or weight. Their values are
        # already known.
        self.constants: weakref.WeakSet[Storage] = weakref.WeakSet()
        # Storages whose values are baked into the trace, by constant folding or by a read. If one
        # is written to later, `ga.compile` must trace the function again.
        self.folded: weakref.WeakSet[Storage] = weakref.WeakSet()
        # Stand-ins for the arguments of a compiled function.
        self.arguments: list[Storage] = []
        # The arguments of the functions that are currently being differentiated.
        self.varying: list[Node] = []
        # The error from `refuse_to_lose_gradient`, kept so that it can be raised again after the
        # function returns. `np.array_equal`, for one, swallows any error and returns False.
        self.refused_read: GradientError | None = None

    def argument(self, like: Storage, start: int = 0) -> Storage:
        """Returns a stand-in for the argument `like`, with element `start` counted as its first."""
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
        """Returns a tensor's value in the graph. A storage not seen before becomes a source."""
        if storage not in self.contents:
            require_real(storage)
            self._add_source(storage, storage.layout)
        return Value(self.contents[storage], view)

    def handle_of(self, value: Value, device: Device) -> Handle:
        """Returns a stand-in for a value that an op has just added to the graph."""
        if value.node.op.kind is Kind.GENERATED:
            # A generated value, such as a fill, is computed wherever it is read. A tensor needs a
            # node that can have a buffer.
            value = copy(value)
        storage = Storage(device, value.dtype, value.node.size, None)
        self._hold(storage, value.node)
        return storage, value.view

    def _hold(self, storage: Storage, node: Node) -> None:
        if self.concrete:
            # After a write, no tensor refers to the earlier contents any more.
            if storage in self.contents:
                self._held.pop(self.contents[storage], None)
            self._held[node] = storage
        self.contents[storage] = node

    def write(self, storage: Storage, written: Node) -> None:
        """Records a write in place. `written` is the node for the storage's contents after it."""
        if written is self.contents[storage]:
            return
        if isinstance(written.op, Store) and written.op.view.covers(written.size):
            # The write replaces every element. Later ops can read the new value directly and fuse
            # with it, so the store into the buffer is put off until it is needed.
            written = copy(written.inputs[1]).node
        elif storage in self._stored:
            written = with_inputs(written, (self._up_to_date(storage).value, *written.inputs[1:]))
            self._stored[storage] = written
        self._hold(storage, written)

    def _up_to_date(self, storage: Storage) -> Node:
        """Returns the chain of writes that puts a source's current contents into its buffer."""
        stored, contents = self._stored[storage], self.contents[storage]
        if contents is stored:
            return stored
        return store(stored, stored.value.view, reshape(contents.value, stored.shape))

    def writes(self) -> dict[Storage, Node]:
        """Returns, for each source that was written to, the node that updates its buffer."""
        return {
            storage: self._up_to_date(storage)
            for node, storage in self.sources.items()
            if self.contents[storage] is not node and not self.is_temporary(storage)
        }

    def is_temporary(self, storage: Storage) -> bool:
        """Whether a compiled function created this storage as a constant, and then wrote to it.

        Each replay must then start again from the original contents.
        """
        return not self.concrete and storage in self.constants and self.is_symbolic(storage)

    def is_constant(self, storage: Storage) -> bool:
        return storage in self.constants and not self.is_symbolic(storage)

    def is_symbolic(self, storage: Storage) -> bool:
        """Whether the storage's current contents exist only in the graph, and in no buffer."""
        return storage in self.contents and self.contents[storage] not in self.sources

    def has_gradient(self, storage: Storage) -> bool:
        """Whether the storage depends on a differentiated argument through float tensors only."""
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
        """Computes the current contents of a stand-in, and returns a real storage that holds them.

        Intermediate results that live tensors refer to are saved too, so that the next read does
        not compute them again.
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
    """Raises if `storage` is a stand-in, which has no elements outside its own trace."""
    if storage.block is None and storage.layout[1]:
        raise TraceError(
            "This tensor has no elements: it was a placeholder while ga.compile or ga.grad traced "
            "a function, and is being used outside that function. Return it from the function "
            "instead, alone or in a tuple, list or dict."
        )


def refuse_to_lose_gradient(storage: Storage) -> None:
    """Raises if reading `storage` back to the host would drop a gradient.

    Call it before an implicit read, which the user may not notice. An example is NumPy converting a
    list of tensors to an array.
    """
    if active.trace is not None and active.trace.has_gradient(storage):
        active.trace.refused_read = GradientError(
            "This tensor is being differentiated, and it would lose its gradient in a list, a "
            "NumPy function, a pickle or a move to another device. Use gpuact's functions, such "
            "as ga.stack to join tensors. To treat the value as a constant, call .numpy()."
        )
        raise active.trace.refused_read


def same_device(first: Device, second: Device) -> Device:
    if first is not second:
        raise DeviceMismatchError(
            f"The tensors are on two devices, {first} and {second}. "
            "Move one with ga.tensor(t, device=...)."
        )
    return first
