"""The values that a name in a model can have while its graph is built.

A value is a tensor, a sequence, or `ABSENT`, which is an optional with no element. An optional that
has an element is represented by that element.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Final, TypeAlias

from gpuact._core.dtypes import DType
from gpuact._ops.node import Value

# The most tensors that a sequence may hold.
MAX_SEQUENCE = 2**16
# A tensor with at most this many elements is likely to be a shape or a counter. So when the host
# can compute it, it is folded and kept on the host.
SHAPE_SIZED = 8


@dataclass(frozen=True)
class SequenceValue:
    """A sequence while a graph is built: the tensors of `earlier`, followed by `tensors`.

    `earlier` is a placeholder for a sequence whose contents are known only at run time, because it
    is a model input or the result of a Loop. Its length is not part of the plan, so one plan serves
    a Loop that appends a tensor at each iteration.
    """

    dtype: DType
    tensors: tuple[Value, ...] = ()
    earlier: Value | None = None


class Absent(Enum):
    ABSENT = "an optional with no element"


ABSENT: Final = Absent.ABSENT
AnyValue: TypeAlias = Value | SequenceValue | Absent


def map_values(x: AnyValue, function: Callable[[Value], Value]) -> AnyValue:
    if isinstance(x, SequenceValue):
        tensors = tuple(map(function, x.tensors))
        return SequenceValue(x.dtype, tensors, x.earlier and function(x.earlier))
    return x if x is ABSENT else function(x)


def describe(x: AnyValue) -> str:
    if isinstance(x, SequenceValue):
        return f"a sequence of {x.dtype}"
    return x.value if x is ABSENT else f"a tensor of {x.dtype}"
