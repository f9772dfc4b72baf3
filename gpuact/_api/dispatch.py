"""Runs one call. It is a small graph, planned like any other, and its program is cached."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from gpuact._api.trace import Trace, active, require_real, same_device, tracing
from gpuact._core.cache import BoundedCache
from gpuact._core.errors import DTypeError, ShapeError, TraceError
from gpuact._core.view import View
from gpuact._engine.program import Handle, Program, input_node
from gpuact._ops.movement import store
from gpuact._ops.node import Value, copy
from gpuact._runtime.device import Device
from gpuact._runtime.storage import Storage, download

MAX_CACHED_CALLS = 2048

# Takes a Value for each tensor operand, the other operands as they are, and then the options.
Builder: TypeAlias = Callable[..., Value]
Operand: TypeAlias = Handle | float | None

_programs: weakref.WeakKeyDictionary[Device, BoundedCache[Program]] = weakref.WeakKeyDictionary()


def dispatch(
    device: Device,
    build: Builder,
    operands: Sequence[Operand],
    options: tuple[Hashable, ...] = (),
    out: Handle | None = None,
) -> Handle:
    trace = active.trace
    if trace is not None:
        return _record(trace, device, build, operands, options, out)
    storages: list[Storage] = []
    key: list[Hashable] = [build, options]
    for operand in (*operands, out):
        if isinstance(operand, tuple):
            storage, view = operand
            if storage.block is None or storage.device is not device:
                require_real(storage)
                same_device(device, storage.device)
            if storage not in storages:
                storages.append(storage)
            key.append((storages.index(storage), storage.layout, view))
        else:
            # As text, since 0.0, −0.0 and 0 are equal but do not divide alike.
            key.append(operand if operand is None else repr(operand))
    cache = _programs.get(device)
    if cache is None:
        cache = _programs.setdefault(device, BoundedCache(MAX_CACHED_CALLS))
    program = cache.get(tuple(key))
    if program is None:
        # A forked child must hear why it cannot work before it waits for its parent's lock.
        device._stream.health.check()
        program = cache.get_or_make(
            tuple(key), lambda: _plan_call(device, build, operands, options, out, storages)
        )
    return program.run(device, storages)[0]


def _plan_call(
    device: Device,
    build: Builder,
    operands: Sequence[Operand],
    options: tuple[Hashable, ...],
    out: Handle | None,
    storages: list[Storage],
) -> Program:
    nodes = {storage: input_node(storage) for storage in storages}
    values = [Value(nodes[x[0]], x[1]) if isinstance(x, tuple) else x for x in operands]
    result = build(*values, *options)
    if out is not None:
        _check_destination(out, result)
        result = Value(store(nodes[out[0]], out[1], result), out[1])
    return Program(device, list(nodes.values()), [result])


def _record(
    trace: Trace,
    device: Device,
    build: Builder,
    operands: Sequence[Operand],
    options: tuple[Hashable, ...],
    out: Handle | None,
) -> Handle:
    storages = [x[0] for x in (*operands, out) if isinstance(x, tuple)]
    if out is None and all(map(trace.is_constant, storages)):
        # Constant folding. A result that outgrew its operands is cheaper to compute than to keep.
        scratch = Trace(device, concrete=True)
        values = [scratch.value_of(*x) if isinstance(x, tuple) else x for x in operands]
        if build(*values, *options).size <= sum(storage.layout[1] for storage in storages):
            with tracing(None):
                folded = dispatch(device, build, operands, options)
            trace.fold(storages, folded[0])
            return folded
    values = [trace.value_of(*x) if isinstance(x, tuple) else x for x in operands]
    result = build(*values, *options)
    if out is None:
        return trace.handle_of(result, device)
    _check_destination(out, result)
    trace.write(*out, result)
    return out


def _check_destination(out: Handle, result: Value) -> None:
    storage, view = out
    if view.shape != result.shape:
        raise ShapeError(f"out has shape {view.shape}. It must have the result's, {result.shape}.")
    if storage.dtype != result.dtype:
        raise DTypeError(
            f"out is {storage.dtype}. It must have the result's dtype, {result.dtype}."
        )
    if view.is_broadcast:
        raise ShapeError(
            f"out is a broadcast view (strides {view.strides}), in which several indices share an "
            "element. Write to a .clone() of it, or leave out= out."
        )


def read(tensors: Sequence[Handle]) -> list[Any]:
    """NumPy arrays of tensors on one device."""
    real = [_computed(*tensor) for tensor in tensors]
    with tracing(None):
        dense = [_copyable(*tensor) for tensor in real]
    return download(dense)


def _copyable(storage: Storage, view: View) -> Handle:
    if view.is_contiguous and storage.is_copyable:
        return storage, view
    return dispatch(storage.device, copy, ((storage, view),))


def _computed(storage: Storage, view: View) -> Handle:
    trace = active.trace
    if trace is not None and (trace.is_symbolic(storage) or storage in trace.arguments):
        if not trace.concrete:
            raise TraceError(
                "A value cannot be read while ga.compile traces a function: the trace is replayed "
                "for other values, so it has none. Use ga.where for a choice, and read results "
                "outside the function."
            )
        return trace.evaluate([trace.value_of(storage, view)], storage.device)[0]
    require_real(storage)
    if trace is not None:
        # The trace may now depend on this value, so a later write must make it stale.
        trace.folded.add(storage)
    return storage, view
