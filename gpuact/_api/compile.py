"""`ga.compile`: trace once for each signature, then replay."""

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
    """One call's arguments, flattened. `key` holds all that a trace of it could depend on."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.leaves: list[Any] = []
        self.structure = flatten((args, kwargs), self.leaves)
        device = device_among(self.leaves)
        # Each storage's position, as tensors that share one must share it in the trace too.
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
        # By position, where each storage is taken to begin. So a slice may move and keep its trace.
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
    """Where arrays go: to the first tensor's device."""
    return next((x.device for x in leaves if isinstance(x, Tensor)), None)


def is_array(leaf: Any) -> bool:
    exported = hasattr(type(leaf), "__array__") or hasattr(type(leaf), "__dlpack__")
    return exported and not isinstance(leaf, np.generic)


def _static(leaf: Any) -> tuple[Any, Any]:
    if isinstance(leaf, float | np.floating):
        return type(leaf), repr(leaf)
    try:
        hash(leaf)
    except TypeError:
        raise DTypeError(
            f"compile: an argument is a {type(leaf).__name__}, which cannot be hashed. Pass "
            "tensors, arrays and hashable values, in tuples, lists and dicts."
        ) from None
    return type(leaf), leaf


class _Replay:
    """The trace of one signature, as a program."""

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
            # A constant is returned as a copy: the caller may write to it.
            results = [_detached(trace, x) if isinstance(x, Tensor) else x for x in results]
        self._results = [Tensor if isinstance(x, Tensor) else x for x in results]
        writes = trace.writes()
        # A result that was written in place is the caller's own tensor, as in an eager call.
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
        self._weights = [_copy_of(x) if trace.is_temporary(x) else x for x in captured]
        self.temporaries = weakref.WeakSet(filter(trace.is_temporary, trace.sources.values()))
        self._writes = bool(writes)
        self._folded = [(weakref.ref(storage), storage.version) for storage in trace.folded]
        self._device = trace.device or default_device()
        self.program = Program(self._device, list(inputs.values()), outputs, updates)

    def is_stale(self) -> bool:
        return any((s := folded()) and s.version != version for folded, version in self._folded)

    def can_run(self, call: _Call) -> bool:
        """Not if it writes in place, and an argument is also a weight: it traced them as two."""
        return not self._writes or not any(weight in call.storages for weight in self._weights)

    def run(self, call: _Call) -> Any:
        inputs = [*call.storages, *self._weights]
        tensors = iter(self.program.run(self._device, inputs, starts=call.starts))
        leaves = (Tensor(*next(tensors)) if x is Tensor else x for x in self._results)
        return rebuild(self._structure, leaves)


def _traced(function: Callable[..., Any], call: _Call) -> _Replay:
    replay = _Replay(function, call)
    if replay.temporaries:
        gc.collect()
    if replay.temporaries:
        raise TraceError(
            "The function makes a tensor, writes to it in place, and keeps it. A replay would "
            "make it afresh. Make it before the first call, so that it is a weight."
        )
    return replay


def _copy_of(storage: Storage) -> Storage:
    return Tensor(storage, View.row_major((storage.layout[1],))).clone()._storage


def _detached(trace: Trace, result: Tensor) -> Tensor:
    if result._storage not in trace.constants:
        return result
    value = trace.value_of(result._storage, result._view)
    return Tensor(*trace.handle_of(clone(value), result.device))


class Compiled(Generic[P, R]):
    """A function that `gpuact.compile` has wrapped."""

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
        leaves: list[Any] = []
        structure = flatten((args, kwargs), leaves)
        as_tensors = (tensor(x) if is_array(x) and not isinstance(x, Tensor) else x for x in leaves)
        positional, named = rebuild(structure, as_tensors)
        return self._function(*positional, **named)

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """The plan for arguments like these, without running it."""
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
        """Traces that go when the instance does, as they hold its weights."""
        key, function, known = id(instance), self._function, self._of_instances
        if key not in known:
            try:
                alive = weakref.ref(instance, lambda _: known.pop(key, None))
            except TypeError:
                raise DTypeError(
                    f"compile: a {type(instance).__name__} takes no weak reference, so its methods "
                    "cannot be compiled. Add '__weakref__' to its __slots__, or compile a function."
                ) from None
            method: Callable[..., R] = function
            known.setdefault(key, Compiled(lambda *args, **named: method(alive(), *args, **named)))
        return known[key]

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator, this has taken the function's place in its module, so it goes by name.
        found: Any = sys.modules.get(getattr(self._function, "__module__", ""))
        for part in getattr(self._function, "__qualname__", "?").split("."):
            found = getattr(found, part, None)
        by_name = found is self and self._function.__module__ != "__main__"
        return self._function.__qualname__ if by_name else (compile, (self._function,))


class _Method:
    """A compiled method, with its instance, whose tensors are weights."""

    def __init__(self, compiled: Compiled[..., Any], instance: Any) -> None:
        self._compiled, self._instance = compiled, instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled._bound_to(self._instance)(*args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        return self._compiled._bound_to(self._instance).explain(*args, **kwargs)


@public
def compile(function: Callable[P, R]) -> Compiled[P, R]:
    """Trace `function` once for each signature, fuse its ops, plan its memory, and replay that.

    The signature is the shape, strides and dtype of each tensor, and the value of each
    other argument. A tensor that the function captures is a weight: later writes to it are seen.

    >>> fast = ga.compile(lambda x: ga.mish(ga.tanh(x) * 3))
    >>> fast.explain(ga.tensor([1.0, 2.0])).dispatches
    1
    """
    if not callable(function):
        raise DTypeError(f"compile takes a function, not {type(function).__name__}.")
    return function if isinstance(function, Compiled) else Compiled(function)
