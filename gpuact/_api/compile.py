"""`ga.compile`: traces a function once for each signature, and replays the trace on later calls.

Tracing calls the function with stand-ins, tensors that hold no data, and records its ops as a
graph. A *weight* here is any tensor that the function uses but does not take as an argument.
"""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, tensor
from gpuact._api.trace import Trace, active, require_real, tracing
from gpuact._api.tree import flatten, rebuild
from gpuact._core.cache import BoundedCache
from gpuact._core.errors import DTypeError, TraceError
from gpuact._core.view import View
from gpuact._engine.explain import Explanation
from gpuact._engine.program import Program, layout_from, start_of
from gpuact._graph.order import nodes_behind
from gpuact._ops.node import Value
from gpuact._ops.pointwise import clone
from gpuact._runtime.device import Device, default_device
from gpuact._runtime.health import refuse_forks
from gpuact._runtime.storage import Storage

P = ParamSpec("P")
R = TypeVar("R")

MAX_SIGNATURES = 64


class _Call:
    """The arguments of one call, flattened.

    `key` is the call's signature: everything about the arguments that a trace can depend on.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.leaves: list[Any] = []
        self.structure = flatten((args, kwargs), self.leaves)
        device = device_among(self.leaves)
        # Numbers the distinct storages (the memory behind the tensors) in order of appearance.
        # Arguments that share a storage must also share one stand-in in the trace.
        self.storages: dict[Storage, int] = {}
        lowest: dict[Storage, int] = {}
        for index, leaf in enumerate(self.leaves):
            if not isinstance(leaf, Tensor) and is_array(leaf):
                leaf = self.leaves[index] = tensor(leaf, device=device)
            if isinstance(leaf, Tensor):
                storage = leaf._storage
                require_real(storage)
                self.storages.setdefault(storage, len(self.storages))
                start = start_of(storage, leaf._view)
                lowest[storage] = min(start, lowest.get(storage, start))
        # Maps a storage's number to the lowest offset that the arguments use in it, unless that is
        # 0. The trace sees offsets relative to this start, so it serves a slice at any offset.
        self.starts = {position: start for position, start in enumerate(lowest.values()) if start}
        self.key = (self.structure, *map(self._signature, self.leaves))

    def view_of(self, x: Tensor) -> View:
        start = self.starts.get(self.storages[x._storage])
        return x._view.shifted(-start) if start else x._view

    def _signature(self, leaf: Any) -> Hashable:
        if not isinstance(leaf, Tensor):
            return _static(leaf)
        storage, position = leaf._storage, self.storages[leaf._storage]
        layout = layout_from(storage, self.starts.get(position, 0))
        return position, storage.device, layout, self.view_of(leaf)


def device_among(leaves: list[Any]) -> Device | None:
    """Returns the device of the first tensor in `leaves`, or None if there is no tensor."""
    return next((x.device for x in leaves if isinstance(x, Tensor)), None)


def is_array(leaf: Any) -> bool:
    exported = hasattr(type(leaf), "__array__") or hasattr(type(leaf), "__dlpack__")
    return exported and not isinstance(leaf, np.generic)


def _static(leaf: Any) -> tuple[Any, Any]:
    """Returns the part of the signature for an argument that is not a tensor.

    Floats are compared by their `repr`, so that NaN equals itself and −0.0 differs from 0.0.
    """
    if isinstance(leaf, float | np.floating):
        return type(leaf), repr(leaf)
    try:
        hash(leaf)
    except TypeError:
        raise DTypeError(
            f"compile: an argument is a {type(leaf).__name__}, which cannot be hashed. Each "
            "argument must be a tensor, an array, a hashable value, or a tuple, list or dict of "
            "those."
        ) from None
    return type(leaf), leaf


class _Replay:
    """The program traced for one signature, with the weights that it needs to run."""

    def __init__(self, function: Callable[..., Any], call: _Call) -> None:
        trace = Trace(None, concrete=False)
        stand_ins = {x: trace.argument(x, call.starts.get(n, 0)) for x, n in call.storages.items()}
        leaves = (
            Tensor(stand_ins[x._storage], call.view_of(x)) if isinstance(x, Tensor) else x
            for x in call.leaves
        )
        args, kwargs = rebuild(call.structure, leaves)
        results: list[Any] = []
        with tracing(trace):
            self._structure = flatten(function(*args, **kwargs), results)
            # Return a copy of a constant. Otherwise a caller who writes to the result would change
            # it for later calls.
            results = [_detached(trace, x) if isinstance(x, Tensor) else x for x in results]
        self._results = [Tensor if isinstance(x, Tensor) else x for x in results]
        writes = trace.writes()
        # If the function wrote to a tensor in place and returns it, the result shares that tensor's
        # storage, as it would in an eager call.
        outputs = [
            Value(writes.get(x._storage) or trace.value_of(x._storage, x._view).node, x._view)
            for x in results
            if isinstance(x, Tensor)
        ]
        updates = list(writes.values())
        used = set(nodes_behind([*outputs, *(node.value for node in updates)]))
        inputs = {
            storage: node
            for node, storage in trace.sources.items()
            if node in used or storage in trace.arguments
        }
        captured = list(inputs)[len(stand_ins) :]
        # A temporary is a tensor that the function made from constants and then wrote to. Keep only
        # a copy of it, so that `_traced` can see whether the user's code kept the original alive.
        self._weights = [_copy_of(x) if trace.is_temporary(x) else x for x in captured]
        self.temporaries = weakref.WeakSet(filter(trace.is_temporary, trace.sources.values()))
        self._writes = bool(writes)
        self._folded = [(weakref.ref(storage), storage.version) for storage in trace.folded]
        self._device = trace.device or default_device()
        self.program = Program(self._device, list(inputs.values()), outputs, updates)

    def is_stale(self) -> bool:
        """Whether a tensor whose value was baked into the trace has since been written to."""
        return any((s := folded()) and s.version != version for folded, version in self._folded)

    def can_run(self, call: _Call) -> bool:
        """Whether the program is correct for this call. If not, the function must run eagerly.

        The trace treats arguments and weights as separate tensors. That is wrong if the function
        writes in place and one of this call's arguments is also a weight.
        """
        return not self._writes or not any(weight in call.storages for weight in self._weights)

    def run(self, call: _Call) -> Any:
        inputs = [*call.storages, *self._weights]
        tensors = iter(self.program.run(self._device, inputs, starts=call.starts))
        leaves = (Tensor(*next(tensors)) if x is Tensor else x for x in self._results)
        return rebuild(self._structure, leaves)


def _traced(function: Callable[..., Any], call: _Call) -> _Replay:
    """Traces `function`, and raises if a tensor that it created and overwrote outlives the call."""
    replay = _Replay(function, call)
    if replay.temporaries:
        gc.collect()
    if replay.temporaries:
        raise TraceError(
            "The compiled function creates a tensor, writes to it in place, and keeps it for "
            "later calls. ga.compile would reset that tensor at every call. Make it before the "
            "first call, outside the function, so that it keeps its contents."
        )
    return replay


def _copy_of(storage: Storage) -> Storage:
    return Tensor(storage, View.row_major((storage.layout[1],))).clone()._storage


def _detached(trace: Trace, result: Tensor) -> Tensor:
    """Returns a stand-in for a copy of `result` if it is a constant, or else `result` itself."""
    if result._storage not in trace.constants:
        return result
    value = trace.value_of(result._storage, result._view)
    return Tensor(*trace.handle_of(clone(value), result.device))


class Compiled(Generic[P, R]):
    """A function wrapped by `gpuact.compile`. Call it as you would call the original."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._replays: BoundedCache[_Replay] = BoundedCache(MAX_SIGNATURES)
        self._of_instances: dict[int, Compiled[..., R]] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if active.trace is None:
            call = _Call(args, kwargs)
            replay = self._replay(call)
            if replay.can_run(call):
                result: R = replay.run(call)
                return result
        # Inside another trace, or if the replay would be wrong, call the original function.
        leaves: list[Any] = []
        structure = flatten((args, kwargs), leaves)
        as_tensors = (tensor(x) if is_array(x) and not isinstance(x, Tensor) else x for x in leaves)
        positional, named = rebuild(structure, as_tensors)
        return self._function(*positional, **named)

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """Returns a description of the kernels that a call would launch, without running them."""
        with tracing(None):
            return Explanation(self._replay(_Call(args, kwargs)).program.plan)

    def _replay(self, call: _Call) -> _Replay:
        replay = self._replays.get(call.key)
        if replay is not None and not replay.is_stale():
            return replay
        refuse_forks()
        if replay is not None:
            self._replays.discard(call.key)
        return self._replays.get_or_make(call.key, lambda: _traced(self._function, call))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def _bound_to(self, instance: Any) -> Compiled[..., R]:
        """Returns this method compiled for one instance.

        Each instance has its own traces. They hold its weights, so they are dropped when the
        instance is garbage collected.
        """
        key, function, known = id(instance), self._function, self._of_instances
        if key not in known:
            try:
                alive = weakref.ref(instance, lambda _: known.pop(key, None))
            except TypeError:
                raise DTypeError(
                    f"compile: a {type(instance).__name__} does not support weak references, so "
                    "its methods cannot be compiled. Add '__weakref__' to its __slots__, or "
                    "compile a plain function."
                ) from None
            method: Callable[..., R] = function
            known.setdefault(key, Compiled(lambda *args, **named: method(alive(), *args, **named)))
        return known[key]

    def __reduce__(self) -> str | tuple[Any, ...]:
        # With `@ga.compile`, the function's name in its module refers to this wrapper, so pickle
        # cannot find the function itself. In that case, pickle the wrapper by that name. A name in
        # `__main__` is not used, because the process that unpickles may run another script.
        # cloudpickle then copies the function's code, and plain pickle raises.
        found: Any = sys.modules.get(getattr(self._function, "__module__", ""))
        for part in getattr(self._function, "__qualname__", "?").split("."):
            found = getattr(found, part, None)
        by_name = found is self and self._function.__module__ != "__main__"
        return self._function.__qualname__ if by_name else (compile, (self._function,))


class _Method:
    """A compiled method bound to an instance. The instance's tensors are treated as weights."""

    def __init__(self, compiled: Compiled[..., Any], instance: Any) -> None:
        self._compiled, self._instance = compiled, instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled._bound_to(self._instance)(*args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        return self._compiled._bound_to(self._instance).explain(*args, **kwargs)


@public
def compile(function: Callable[P, R]) -> Compiled[P, R]:
    """Returns a version of `function` that runs as fused kernels, with its memory planned ahead.

    The first call with each signature traces `function`, and later calls replay that trace. The
    signature is the shape, strides and dtype of each tensor argument, and the value of every other
    argument. A tensor that the function captures, such as a weight, is read afresh at each call, so
    later writes to it take effect.

    >>> fast = ga.compile(lambda x: ga.mish(ga.tanh(x) * 3))
    >>> fast.explain(ga.tensor([1.0, 2.0])).dispatches
    1
    """
    if not callable(function):
        raise DTypeError(f"compile takes a function, not {type(function).__name__}.")
    return function if isinstance(function, Compiled) else Compiled(function)
