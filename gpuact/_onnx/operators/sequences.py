"""Operators on ONNX's sequences and optionals.

A sequence that is built inside the graph is only a tuple of symbolic tensors, and costs nothing at
run time. A sequence that comes from a model input or a loop is a list that the host holds during
the run. An operator that needs the tensors in such a list pauses the build, and the host passes
them to the next segment (see pauses.py). Those tensors are not read back from the device.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from gpuact._core.dtypes import BOOL, FLOAT32, INT32, INT64
from gpuact._core.errors import IndexingError, LimitError
from gpuact._onnx.errors import ModelError, require, short_list
from gpuact._onnx.feeds import Feed, Tensors
from gpuact._onnx.operators.site import Site, operator, scalar
from gpuact._onnx.tensors import dtype_of
from gpuact._onnx.values import ABSENT, MAX_SEQUENCE, AnyValue, SequenceValue, describe
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.movement import concatenate
from gpuact._ops.node import Value, full, reshape


def as_sequence(x: AnyValue) -> SequenceValue:
    if not isinstance(x, SequenceValue):
        raise ModelError(f"it takes a sequence, not {describe(x)}.")
    return x


def _as_position(x: AnyValue) -> Value:
    if not (isinstance(x, Value) and x.dtype in (INT32, INT64)):
        raise ModelError(f"its position must be an int32 or an int64, not {describe(x)}.")
    return scalar(x)


def _tensors(site: Site, x: AnyValue) -> tuple[Value, ...]:
    sequence = as_sequence(x)
    if sequence.earlier is None:
        return sequence.tensors
    earlier = SequenceValue(sequence.dtype, (), sequence.earlier)
    return (*site.knowledge.ask_host(lambda run, fed: fed.tensors, earlier), *sequence.tensors)


def _index(position: int, length: int, may_be_the_end: bool = False) -> int:
    if not -length <= position < length + may_be_the_end:
        raise IndexingError(
            f"position {position} is out of range for a sequence of {length} tensors."
        )
    return position + length if position < 0 else position


@operator("SequenceEmpty")
def sequence_empty(site: Site) -> SequenceValue:
    return SequenceValue(FLOAT32 if site.get("dtype") is None else dtype_of(site.get("dtype")))


@operator("SequenceConstruct")
def sequence_construct(site: Site, *tensors: Value) -> SequenceValue:
    return SequenceValue(tensors[0].dtype, tensors)


@operator("SequenceInsert", any_value=True)
def sequence_insert(
    site: Site, x: AnyValue, tensor: AnyValue, position: AnyValue | None = None
) -> SequenceValue:
    sequence = as_sequence(x)
    if not (isinstance(tensor, Value) and tensor.dtype == sequence.dtype):
        raise ModelError(f"it cannot put {describe(tensor)} in {describe(sequence)}.")
    if position is None:
        return SequenceValue(sequence.dtype, (*sequence.tensors, tensor), sequence.earlier)
    tensors = _tensors(site, sequence)
    at = _index(site.number(_as_position(position)), len(tensors), may_be_the_end=True)
    return SequenceValue(sequence.dtype, (*tensors[:at], tensor, *tensors[at:]))


@operator("SequenceErase", any_value=True)
def sequence_erase(site: Site, x: AnyValue, position: AnyValue | None = None) -> SequenceValue:
    tensors = _tensors(site, x)
    at = _index(site.number(_as_position(position)) if position else -1, len(tensors))
    return SequenceValue(as_sequence(x).dtype, (*tensors[:at], *tensors[at + 1 :]))


@operator("SequenceAt", any_value=True)
def sequence_at(site: Site, x: AnyValue, position: AnyValue) -> AnyValue:
    sequence, position = as_sequence(x), _as_position(position)
    if sequence.earlier is None and site.knowledge.peek(position) is not None:
        return sequence.tensors[_index(site.number(position), len(sequence.tensors))]

    def pick(run: Any, fed: Tensors, position: Feed) -> list[Feed]:
        return [fed.tensors[_index(run.read([position])[0].item(), len(fed.tensors))]]

    picked: AnyValue = site.knowledge.ask_host(pick, sequence, position)[0]
    return picked


@operator("SequenceLength", any_value=True)
def sequence_length(site: Site, x: AnyValue) -> Value:
    sequence = as_sequence(x)
    if sequence.earlier is None:
        return full((), len(sequence.tensors), INT64)
    lengths: Sequence[Value] = site.knowledge.ask_host(
        lambda run, fed: [np.array(len(fed.tensors), INT64)], x
    )
    return lengths[0]


@operator("SplitToSequence")
def split_to_sequence(site: Site, x: Value, split: Value | None = None) -> SequenceValue:
    axis = site.axis(x)
    length = x.shape[axis]
    if split is not None and split.ndim:
        sizes = site.numbers(split)
    else:
        each = site.number(split, 1)
        require(each > 0, f"its split is {each}, and must be 1 or more.")
        if length > each * MAX_SEQUENCE:
            raise LimitError(
                f"a sequence may hold {MAX_SEQUENCE:,} tensors at most, and splitting {length:,} "
                f"elements into parts of {each} makes more. Use larger parts."
            )
        sizes = [min(each, length - start) for start in range(0, length, each)]
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ModelError(
            f"an axis of size {length} does not split into parts of sizes {short_list(sizes)}."
        )
    parts = [x.narrow(axis, *span) for span in zip(accumulate(sizes, initial=0), sizes)]
    if split is None and not site.get("keepdims"):
        parts = [part.select(axis, 0) for part in parts]
    return SequenceValue(x.dtype, tuple(parts))


@operator("ConcatFromSequence", any_value=True)
def concat_from_sequence(site: Site, x: AnyValue) -> Value:
    tensors = _tensors(site, x)
    require(tensors, "its sequence is empty.")
    if not site.get("new_axis"):
        return concatenate(tensors, site.axis(tensors[0]))
    axis = resolve_axis("axis", site.get("axis"), (*tensors[0].shape, 1))
    return concatenate([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in tensors], axis)


@operator("Identity", "Optional", any_value=True)
def identity(site: Site, x: AnyValue | None = None) -> AnyValue:
    return x or ABSENT


@operator("OptionalHasElement", any_value=True)
def optional_has_element(site: Site, x: AnyValue | None = None) -> Value:
    return full((), x is not None and x is not ABSENT, BOOL)


@operator("OptionalGetElement", any_value=True)
def optional_get_element(site: Site, x: AnyValue) -> AnyValue:
    require(x is not ABSENT, "its optional input has no element. Give that input a value.")
    return x
