"""Runs a single op, or adds it to the graph if a function is being traced.

An eager call builds a small graph, which is planned into a *program*: the kernel launches that
compute the graph on one device. Programs are cached, so a repeated call skips the planning. Tensors
appear here as *handles*, which are pairs of a storage (the memory) and a view (its shape, strides
and offset).
"""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from gpuact._api.trace import Trace, active, require_real, same_device, tracing
from gpuact._core.cache import BoundedCache
from gpuact._core.errors import TraceError
from gpuact._core.numbers import Variable
from gpuact._core.view import View
from gpuact._engine.program import Handle, Program, input_node, layout_from, start_of
from gpuact._ops.node import Node, Value, copy
from gpuact._ops.pointwise import Activate, clone
from gpuact._runtime.device import Device
from gpuact._runtime.index_report import download_checked
from gpuact._runtime.storage import Storage

MAX_CACHED_CALLS = 2048

# A function that builds an op's graph. It takes the operands, with a Value for each tensor, and
# then the options. In an eager call, each number among the operands and each float among the
# options is replaced by a Variable, whose value is supplied when the program runs.
Builder: TypeAlias = Callable[..., Value]
# A builder for a write in place. It returns the node that holds its first operand after the write.
Writer: TypeAlias = Callable[..., Node]
Operand: TypeAlias = Handle | float | None
Options: TypeAlias = tuple[Hashable, ...]

_programs: weakref.WeakKeyDictionary[Device, BoundedCache[Program]] = weakref.WeakKeyDictionary()


def dispatch(
    device: Device, build: Builder, operands: Sequence[Operand], options: Options = ()
) -> Handle:
    """Applies the op that `build` builds, and returns the result."""
    trace = active.trace
    if trace is None:
        return _run(device, build, operands, options)[0]
    storages = [x[0] for x in operands if isinstance(x, tuple)]
    if all(map(trace.is_constant, storages)):
        # Constant folding: compute the result now, and keep it with the trace. Skip this if the
        # result is larger than its operands, as it is then cheaper to recompute than to store.
        size = build(*_traced(Trace(device, concrete=True), operands), *options).size
        # `layout[1]` is a storage's number of elements.
        if size <= sum(storage.layout[1] for storage in storages):
            (folded,) = _run(device, build, operands, options)
            trace.fold(storages, folded[0])
            return folded
    return trace.handle_of(build(*_traced(trace, operands), *options), device)


def write(
    build: Writer, target: Handle, operands: Sequence[Operand], options: Options = ()
) -> None:
    """Applies an op that changes `target` in place."""
    trace, (storage, view) = active.trace, target
    if trace is not None:
        trace.write(storage, build(*_traced(trace, (target, *operands)), *options))
        return
    # First copy any operand that is a different view of the target's storage. As in NumPy, the op
    # then reads the old values, even where the two views overlap. The program also does not depend
    # on the distance between the views, so it serves any offsets.
    apart = [
        _copy_of(x) if isinstance(x, tuple) and x[0] is storage and x[1] != view else x
        for x in operands
    ]
    _run(storage.device, build, (target, *apart), options)


def _copy_of(tensor: Handle) -> Handle:
    """Copies a tensor. Broadcast axes stay broadcast, so repeated elements are stored only once."""
    storage, view = tensor
    copied, layout = dispatch(storage.device, clone, ((storage, view.without_repeats()),))
    return copied, layout.expand(view.shape)


def _traced(trace: Trace, operands: Sequence[Operand]) -> list[Any]:
    return [trace.value_of(*x) if isinstance(x, tuple) else x for x in operands]


def _run(
    device: Device, build: Builder | Writer, operands: Sequence[Operand], options: Options
) -> list[Handle]:
    """Looks up the program for this call, planning it on a cache miss, and runs it.

    Scalar values and storage offsets are left out of the cache key and passed at run time, so
    changing them needs no new program.
    """
    # Maps each (storage, start offset) to its position among the program's inputs.
    sources: dict[tuple[Storage, int], int] = {}
    starts: dict[int, int] = {}
    numbers: list[Any] = []
    # Each operand's part of the cache key: (input position, layout, view) for a tensor, the type
    # for a number, and None for an operand that was left out.
    kinds: list[Any] = []
    for operand in operands:
        if isinstance(operand, tuple):
            storage, view = operand
            if storage.block is None or storage.device is not device:
                require_real(storage)
                same_device(device, storage.device)
            start = view.offset and start_of(storage, view)
            position = sources.setdefault((storage, start), len(sources))
            if start:
                starts[position] = start
                kinds.append((position, layout_from(storage, start), view.shifted(-start)))
            else:
                kinds.append((position, storage.layout, view))
        elif operand is None:
            kinds.append(None)
        else:
            kinds.append(type(operand))
            numbers.append(operand)
    key = [build, *kinds]
    for option in options:
        if type(option) is float:
            key.append(Variable)
            numbers.append(option)
        elif isinstance(option, Activate):
            key.append((option.name, option.function, option.from_output))
            numbers += option.arguments
        else:
            key.append(option)
    cache = _programs.get(device)
    if cache is None:
        cache = _programs.setdefault(device, BoundedCache(MAX_CACHED_CALLS))
    program = cache.get(tuple(key))
    if program is None:
        # In a forked child, raise now. The cache's lock may have been held at the fork, and the
        # child must not wait for it.
        device._stream.health.check()
        program = cache.get_or_make(tuple(key), lambda: _plan_call(device, build, kinds, options))
    return program.run(device, [storage for storage, _ in sources], numbers, starts)


def _plan_call(
    device: Device, build: Builder | Writer, kinds: Sequence[Any], options: Options
) -> Program:
    """Builds and plans the graph of one call.

    The variables must be numbered in the order in which `_run` collects their values.
    """
    nodes: dict[int, Node] = {}
    positions = itertools.count()
    arguments: list[Any] = []
    for kind in kinds:
        if isinstance(kind, tuple):
            position, layout, view = kind
            arguments.append(Value(nodes.setdefault(position, input_node(layout)), view))
        else:
            arguments.append(kind and Variable(next(positions), kind))
    for option in options:
        if type(option) is float:
            option = Variable(next(positions), float)
        elif isinstance(option, Activate):
            variables = tuple(Variable(next(positions), float) for _ in option.arguments)
            option = replace(option, arguments=variables)
        arguments.append(option)
    result, inputs = build(*arguments), list(nodes.values())
    if isinstance(result, Value):
        return Program(device, inputs, [result])
    return Program(device, inputs, [], updates=[result] if result.inputs else [])


def read(tensors: Sequence[Handle]) -> list[Any]:
    """Copies tensors, which must all be on one device, to NumPy arrays."""
    real = [computed(*tensor) for tensor in tensors]
    with tracing(None):
        dense = [_copyable(*tensor) for tensor in real]
    return download_checked(dense[0][0].device, dense)


def _copyable(storage: Storage, view: View) -> Handle:
    """Returns the tensor if a buffer copy can read it directly, or else a contiguous copy of it."""
    if view.is_contiguous and storage.is_copyable:
        return storage, view
    return dispatch(storage.device, copy, ((storage, view),))


def computed(storage: Storage, view: View) -> Handle:
    """Returns a handle whose elements can be read.

    Under `ga.grad`, a stand-in is computed on demand. Under `ga.compile` that is impossible, so
    this raises TraceError.
    """
    trace = active.trace
    if trace is not None and (trace.is_symbolic(storage) or storage in trace.arguments):
        if not trace.concrete:
            raise TraceError(
                "A tensor's value cannot be read while ga.compile traces a function, because the "
                "trace is replayed for other values. Use ga.where instead of an `if`, and read "
                "results outside the function."
            )
        return trace.read(storage), view
    require_real(storage)
    if trace is not None:
        # The traced code may branch on this value, so a later write to it must discard the trace.
        trace.folded.add(storage)
    return storage, view
