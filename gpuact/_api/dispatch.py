"""Runs one call. It is a small graph, planned like any other, and its program is cached."""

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

# Takes a Value for each tensor operand, the other operands as they are, and then the options. In an
# eager call, each number among the operands and each float among the options comes as a Variable.
Builder: TypeAlias = Callable[..., Value]
# The same, but it gives what the node of its first operand is after a write.
Writer: TypeAlias = Callable[..., Node]
Operand: TypeAlias = Handle | float | None
Options: TypeAlias = tuple[Hashable, ...]

_programs: weakref.WeakKeyDictionary[Device, BoundedCache[Program]] = weakref.WeakKeyDictionary()


def dispatch(
    device: Device, build: Builder, operands: Sequence[Operand], options: Options = ()
) -> Handle:
    trace = active.trace
    if trace is None:
        return _run(device, build, operands, options)[0]
    storages = [x[0] for x in operands if isinstance(x, tuple)]
    if all(map(trace.is_constant, storages)):
        # Constant folding. A result that outgrew its operands is cheaper to compute than to keep.
        size = build(*_traced(Trace(device, concrete=True), operands), *options).size
        if size <= sum(storage.layout[1] for storage in storages):
            (folded,) = _run(device, build, operands, options)
            trace.fold(storages, folded[0])
            return folded
    return trace.handle_of(build(*_traced(trace, operands), *options), device)


def write(
    build: Writer, target: Handle, operands: Sequence[Operand], options: Options = ()
) -> None:
    """Changes `target` in place."""
    trace, (storage, view) = active.trace, target
    if trace is not None:
        trace.write(storage, build(*_traced(trace, (target, *operands)), *options))
        return
    # An operand elsewhere in the same storage is copied first. The write then has NumPy's meaning
    # if the two overlap, and its plan does not depend on how far apart they are.
    apart = [
        _copy_of(x) if isinstance(x, tuple) and x[0] is storage and x[1] != view else x
        for x in operands
    ]
    _run(storage.device, build, (target, *apart), options)


def _copy_of(tensor: Handle) -> Handle:
    storage, view = tensor
    copied, layout = dispatch(storage.device, clone, ((storage, view.without_repeats()),))
    return copied, layout.expand(view.shape)


def _traced(trace: Trace, operands: Sequence[Operand]) -> list[Any]:
    return [trace.value_of(*x) if isinstance(x, tuple) else x for x in operands]


def _run(
    device: Device, build: Builder | Writer, operands: Sequence[Operand], options: Options
) -> list[Handle]:
    """The key of the program holds no number and no offset. Those go to its run instead."""
    # The position of each storage, with where it is taken to begin, among the program's inputs.
    sources: dict[tuple[Storage, int], int] = {}
    starts: dict[int, int] = {}
    numbers: list[Any] = []
    # For each operand: its source's position, layout and view; or its type; or None.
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
        # A forked child must hear why it cannot work before it waits for its parent's lock.
        device._stream.health.check()
        program = cache.get_or_make(tuple(key), lambda: _plan_call(device, build, kinds, options))
    return program.run(device, [storage for storage, _ in sources], numbers, starts)


def _plan_call(
    device: Device, build: Builder | Writer, kinds: Sequence[Any], options: Options
) -> Program:
    """It numbers the variables in the order in which `_run` gathers their values."""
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
    """NumPy arrays of tensors on one device."""
    real = [computed(*tensor) for tensor in tensors]
    with tracing(None):
        dense = [_copyable(*tensor) for tensor in real]
    return download_checked(dense[0][0].device, dense)


def _copyable(storage: Storage, view: View) -> Handle:
    if view.is_contiguous and storage.is_copyable:
        return storage, view
    return dispatch(storage.device, copy, ((storage, view),))


def computed(storage: Storage, view: View) -> Handle:
    trace = active.trace
    if trace is not None and (trace.is_symbolic(storage) or storage in trace.arguments):
        if not trace.concrete:
            raise TraceError(
                "A value cannot be read while ga.compile traces a function: the trace is replayed "
                "for other values, so it has none. Use ga.where for a choice, and read results "
                "outside the function."
            )
        return trace.read(storage), view
    require_real(storage)
    if trace is not None:
        # The trace may now depend on this value, so a later write must make it stale.
        trace.folded.add(storage)
    return storage, view
