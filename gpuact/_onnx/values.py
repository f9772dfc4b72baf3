"""What a name in a model stands for while a graph is built: a tensor, a sequence, or nothing.

An optional that has an element is just that element.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Final, TypeAlias

from gpuact._core.dtypes import DType
from gpuact._ops.node import Value

# Tensors in a sequence.
MAX_SEQUENCE = 2**16
# Up to this many numbers may well be a shape or a counter, so the host folds them and keeps them.
SHAPE_SIZED = 8


@dataclass(frozen=True)
class SequenceValue:
    """The tensors that the graph knows of, after those of `earlier`.

    `earlier` stands for a sequence that only the host knows, as a feed or a Loop gave it. Its
    length is then no part of a plan, so one plan serves a Loop that appends at each iteration.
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
