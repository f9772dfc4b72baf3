"""Loop, Scan and SequenceMap. The host drives the iterations, and reuses the body's cached plans.

Loop-carried values stay on the device. Only the trip count and the condition are read back, and
only if the device computed them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuact._core.dtypes import BOOL, FLOAT32, INT64, stored_bytes
from gpuact._core.errors import LimitError, ShapeError
from gpuact._core.view import Shape, View, inverse_order
from gpuact._graph.steps.graph import Graph, Step
from gpuact._onnx.errors import ModelError, require
from gpuact._onnx.feeds import Feed, OnDevice, Tensors, sequence_of
from gpuact._onnx.operators.site import Site, form_check, operator
from gpuact._onnx.ports import Port, computed_in
from gpuact._onnx.tensors import checked_shape
from gpuact._onnx.values import ABSENT, AnyValue, SequenceValue, describe
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Value, full
from gpuact._ops.pad import pad
from gpuact._runtime.storage import allocate

if TYPE_CHECKING:
    from gpuact._onnx.run import Run

# The limits on each scan output of a Loop, so that an endless loop stops before memory runs out.
MAX_SCAN_ROWS, MAX_SCAN_BYTES = 2**20, 2**30


def captured_by(body: Graph) -> list[str]:
    """Returns the names that `body` reads from the graphs around it, except for constants."""
    return [name for name in body.captured if name not in body.constants]


def _captured(site: Site) -> list[AnyValue]:
    return [site.scope.get(name, ABSENT) for name in captured_by(site.step.bodies[0])]


class _Stack:
    """Collects a scan output, which has one row for each iteration.

    The rows are copied into one buffer on the device, which doubles in size when it is full.
    """

    def __init__(self, run: Run, port: Port, capacity: int | None = None) -> None:
        """`capacity` is the number of rows, or None if that is not known in advance."""
        self._run, self._port, self._is_open_ended = run, port, capacity is None
        self._capacity, self._count = capacity or 4, 0
        self._rows: OnDevice | None = None

    def append(self, row: Any) -> None:
        if row is None or isinstance(row, Tensors):
            raise ModelError(f"its scan output {self._port.name!r} must be a tensor.")
        if self._rows is None or self._count == self._capacity:
            self._grow(row)
        assert self._rows is not None
        storage, view = self._rows
        if (row.shape, row.dtype) != (view.shape[1:], storage.dtype):
            raise ShapeError(
                f"its scan output {self._port.name!r} was {storage.dtype} {view.shape[1:]}, and is "
                f"{row.dtype} {row.shape} at iteration {self._count}. It must keep its shape."
            )
        self._run.write(OnDevice(storage, view.select(0, self._count)), row)
        self._count += 1

    def result(self) -> OnDevice:
        assert self._rows
        return OnDevice(self._rows.storage, self._rows.view.narrow(0, 0, self._count))

    def _grow(self, row: Any) -> None:
        old = self._rows and self.result()
        shape, dtype = (old.shape[1:], old.dtype) if old else (row.shape, row.dtype)
        if old is not None:
            self._capacity *= 2
        if self._is_open_ended:
            row_bytes = max(stored_bytes(dtype, math.prod(shape)), 1)
            self._capacity = min(self._capacity, MAX_SCAN_ROWS, MAX_SCAN_BYTES // row_bytes)
            if self._capacity <= self._count:
                raise LimitError(
                    f"its scan output {self._port.name!r} has grown past the limit of "
                    f"{MAX_SCAN_ROWS:,} iterations or {MAX_SCAN_BYTES:,} bytes. Does the loop end?"
                )
        view = View.row_major((self._capacity, *shape))
        self._rows = OnDevice(allocate(view.shape, dtype, self._run.device), view)
        if old is not None:
            self._run.write(OnDevice(self._rows.storage, view.narrow(0, 0, self._count)), old)


def _no_rows(run: Run, step: Step, feeds: Sequence[Feed], first: int) -> list[Any]:
    """Returns empty scan outputs, for a loop that ran zero times.

    There is one for each output of the body from position `first` on. A row's shape and dtype come
    from the body's declaration or, where that is missing, from building the body for `feeds`.
    """
    empties = []
    built = run.forms(step.bodies[0], feeds)
    for port, x in itertools.zip_longest(step.attributes["body"].outputs[first:], built[first:]):
        shape, dtype = (x.shape, x.dtype) if isinstance(x, Value) else ((), FLOAT32)
        if port.shape is not None:
            shape = checked_shape(size if isinstance(size, int) else 0 for size in port.shape)
        dtype = dtype if port.dtype is None else computed_in(port.dtype)
        empties.append(np.zeros((0, *shape), dtype))
    return empties


def _one(run: Run, feed: Feed, dtype: Any, what: str) -> Any:
    """Reads a trip count or a condition as a Python scalar. `what` names it in the error."""
    (array,) = run.read([feed])
    if not (isinstance(array, np.ndarray) and array.size == 1 and array.dtype == dtype):
        raise ModelError(f"its {what} must be a single {dtype} value.")
    return array.item()


@form_check("Loop")
def _check_loop(step: Step) -> None:
    (body,), carried = step.bodies, max(len(step.inputs) - 2, 0)
    require(
        len(body.inputs) == carried + 2 and len(body.outputs) > max(carried, len(step.outputs)),
        f"its body has {len(body.inputs)} inputs and {len(body.outputs)} outputs, but needs "
        f"{carried + 2} inputs and at least {max(carried, len(step.outputs)) + 1} outputs.",
    )


@operator("Loop", any_value=True)
def loop(
    site: Site, most: AnyValue | None = None, first: AnyValue | None = None, *initial: Any
) -> Sequence[AnyValue]:
    (body,), count = site.step.bodies, len(initial)
    require(all(initial), "the initial value of one of its loop-carried inputs is missing.")
    step, ports = site.step, site.get("body")
    # Some exporters declare the iteration counter and the condition with shape (1,), not as
    # scalars.
    ranks = [min(len(port.shape or ()), 1) for port in ports.inputs[:2]]

    def controls(iteration: int) -> list[Feed]:
        return [np.array(iteration, INT64, ndmin=ranks[0]), np.array(True, ndmin=ranks[1])]

    def work(run: Run, most: Feed, condition: Feed, *feeds: Feed) -> list[Feed]:
        carried, captured = list(feeds[:count]), feeds[count:]
        stacks = [_Stack(run, port) for port in ports.outputs[1 + count :]]
        limit = math.inf if most is None else _one(run, most, INT64, "trip count")
        done = 0
        # Like ONNX Runtime, obey the body's condition even if the Loop has no condition input.
        while done < limit and _one(run, condition, BOOL, "condition"):
            condition, *results = run.body(body, [*controls(done), *carried, *captured])
            carried, done = results[:count], done + 1
            for stack, row in zip(stacks, results[count:]):
                stack.append(row)
        if stacks and not done:
            return [*carried, *_no_rows(run, step, [*controls(0), *feeds], 1 + count)]
        return [*carried, *(stack.result() for stack in stacks)]

    starts = (most or ABSENT, first or full((), True, BOOL))
    return site.knowledge.ask_host(work, *starts, *initial, *_captured(site))


@form_check("Scan")
def _check_scan(step: Step) -> None:
    # Before opset 9, the first input is sequence_lens, which the body does not take.
    (body,), inputs = step.bodies, len(step.inputs) - (step.opset < 9)
    scanned = step.attributes["num_scan_inputs"]
    require(
        0 < scanned <= inputs,
        f"num_scan_inputs is {scanned}, but must be from 1 to its number of inputs, {inputs}.",
    )
    require(
        len(body.inputs) == inputs
        and len(body.outputs) >= max(inputs - scanned, len(step.outputs)),
        f"its body has {len(body.inputs)} inputs and {len(body.outputs)} outputs, but needs "
        f"{inputs} inputs and at least {max(inputs - scanned, len(step.outputs))} outputs.",
    )


def _scan(
    run: Run, step: Step, states: list[Feed], scanned: Sequence[Any], captured: Sequence[Feed]
) -> list[Feed]:
    """Runs the body along axis 0 of `scanned`. Returns the final states, then the scan outputs."""
    length, count = scanned[0].shape[0], len(states)
    if length == 0:
        zeros = (np.broadcast_to(np.zeros((), x.dtype), x.shape[1:]) for x in scanned)
        return [*states, *_no_rows(run, step, [*states, *zeros, *captured], count)]
    stacks = [_Stack(run, port, length) for port in step.attributes["body"].outputs[count:]]
    for iteration in range(length):
        rows = [_row(x, iteration) for x in scanned]
        results = run.body(step.bodies[0], [*states, *rows, *captured])
        states = results[:count]
        for stack, row in zip(stacks, results[count:]):
            stack.append(row)
    return [*states, *(stack.result() for stack in stacks)]


def _row(x: Any, index: int) -> Feed:
    return (
        OnDevice(x.storage, x.view.select(0, index)) if isinstance(x, OnDevice) else x[index, ...]
    )


def _to_front(axis: int, ndim: int) -> Shape:
    return (axis, *(other for other in range(ndim) if other != axis))


def _reversed(x: Value, axis: int) -> Value:
    length = x.shape[axis]
    return x.narrow(axis, length - 1, length, -1) if length else x


def _each(site: Site, attribute: str, count: int) -> list[int]:
    numbers: list[int] = site.get(attribute, [0] * count)
    require(len(numbers) == count, f"{attribute} must have {count} numbers, not {len(numbers)}.")
    return numbers


@operator("Scan")
def scan(site: Site, *inputs: Value) -> Sequence[AnyValue]:
    if site.opset < 9:
        return _batched_scan(site, *inputs)
    step, width = site.step, site.get("num_scan_inputs")
    count = len(inputs) - width
    scanned = []
    forms = (_each(site, f"scan_input_{name}", width) for name in ("axes", "directions"))
    for x, axis, backward in zip(inputs[count:], *forms):
        x = x.permute(_to_front(resolve_axis("scan_input_axes", axis, x.shape), x.ndim))
        scanned.append(_reversed(x, 0) if backward else x)
    lengths = [x.shape[0] for x in scanned]
    require(
        len(set(lengths)) == 1, f"its scan inputs must be equally long, but have lengths {lengths}."
    )

    def work(run: Run, *feeds: Feed) -> list[Feed]:
        end = count + width
        return _scan(run, step, list(feeds[:count]), feeds[count:end], feeds[end:])

    results = list(site.knowledge.ask_host(work, *inputs[:count], *scanned, *_captured(site)))
    stacked = len(results) - count
    forms = (_each(site, f"scan_output_{name}", stacked) for name in ("axes", "directions"))
    for position, axis, backward in zip(itertools.count(count), *forms):
        x = _reversed(results[position], 0) if backward else results[position]
        axis = resolve_axis("scan_output_axes", axis, x.shape) if x.size or axis < x.ndim else 0
        results[position] = x.permute(inverse_order(_to_front(axis, x.ndim)))
    return results


def _batched_scan(site: Site, lengths: Value | None, *inputs: Value) -> Sequence[AnyValue]:
    """Runs opset 8's Scan, which scans axis 1 separately for each item of a batch.

    Output rows past an item's length are zeros.
    """
    step, width = site.step, site.get("num_scan_inputs")
    count, backward = len(inputs) - width, _each(site, "directions", width)
    extents = {x.shape[:2] for x in inputs[count:]}
    require(
        len(extents) == 1 and inputs[-1].ndim >= 2,
        "its scan inputs must all begin with the same two axes, (batch, sequence), but they "
        f"begin with {sorted(extents)}.",
    )
    batch, longest = extents.pop()
    require(
        all(x.shape[:1] == (batch,) for x in inputs),
        f"all of its inputs must have the same batch size, {batch}.",
    )
    each = site.numbers(lengths) if lengths else [longest] * batch
    require(
        len(each) == batch > 0 and all(0 < length <= longest for length in each),
        f"sequence_lens must have one length for each of the {batch} items of the batch, each "
        f"from 1 to {longest}.",
    )
    items = []
    for item, length in enumerate(each):
        rows = (x.select(0, item).narrow(0, 0, length) for x in inputs[count:])
        items += [x.select(0, item) for x in inputs[:count]]
        items += [_reversed(x, 0) if back else x for x, back in zip(rows, backward)]

    def work(run: Run, *feeds: Feed) -> list[Feed]:
        size, results = count + width, []
        for first in range(0, batch * size, size):
            states, scanned = feeds[first : first + count], feeds[first + count : first + size]
            results += _scan(run, step, list(states), scanned, feeds[batch * size :])
        return results

    results = site.knowledge.ask_host(work, *items, *_captured(site))
    outputs, size = [], len(results) // batch
    for position in range(size):
        parts = results[position::size]
        if position >= count:
            parts = [pad(x, {0: (0, longest - x.shape[0])}, full((), 0, x.dtype)) for x in parts]
        outputs.append(concatenate([x.expand((1, *x.shape)) for x in parts], 0))
    return outputs


@operator("SequenceMap", any_value=True)
def sequence_map(site: Site, *inputs: AnyValue) -> Sequence[AnyValue]:
    step, (body,) = site.step, site.step.bodies
    require(
        len(body.inputs) == len(inputs),
        f"it has {len(inputs)} inputs, but its body takes {len(body.inputs)}. The two must match.",
    )
    if not isinstance(inputs[0], SequenceValue):
        raise ModelError(f"it takes a sequence, not {describe(inputs[0])}.")
    count = len(inputs)

    def work(run: Run, *feeds: Feed) -> list[Feed]:
        lengths = [len(x.tensors) for x in feeds[:count] if isinstance(x, Tensors)]
        require(
            len(set(lengths)) == 1,
            f"its sequences must be equally long, but have lengths {lengths}.",
        )
        if lengths[0] == 0:
            zeros = (np.zeros((), x.dtype) if isinstance(x, Tensors) else x for x in feeds[:count])
            empties = _no_rows(run, step, [*zeros, *feeds[count:]], 0)
            return [sequence_of(x.dtype, []) for x in empties]
        rows: list[Any] = []
        for index in range(lengths[0]):
            items = (x.tensors[index] if isinstance(x, Tensors) else x for x in feeds[:count])
            rows.append(run.body(body, [*items, *feeds[count:]]))
            require(
                all(hasattr(x, "shape") for x in rows[-1]),
                "every output of its body must be a tensor.",
            )
        return [sequence_of(column[0].dtype, column) for column in zip(*rows)]

    return site.knowledge.ask_host(work, *inputs, *_captured(site))
