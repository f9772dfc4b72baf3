"""The element types, and how each lies in a buffer.

Arithmetic is float32 or int64; the narrower types are storage, and each op's result is rounded or
wrapped to its own type. So float16 needs no `shader-f16`, and int64 no `shader-int64`.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuact._core.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

FLOAT32: DType = np.dtype("float32")
FLOAT16: DType = np.dtype("float16")
INT64: DType = np.dtype("int64")
INT32: DType = np.dtype("int32")
UINT8: DType = np.dtype("uint8")
BOOL: DType = np.dtype("bool")

# WGSL cannot address a byte, so uint8 and bool take a word each.
STORED_AS: dict[DType, DType] = {
    BOOL: INT32,
    UINT8: INT32,
    INT32: INT32,
    INT64: INT64,
    FLOAT16: FLOAT16,
    FLOAT32: FLOAT32,
}
_WIDTH_ORDER = list(STORED_AS)


def as_dtype(dtype: Any) -> DType:
    """One of our dtypes, from anything that NumPy takes for one."""
    try:
        found: DType = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        raise DTypeError(f"{dtype!r} is not a dtype. Use 'float32' or 'float16'.") from None
    if found not in STORED_AS:
        names = ", ".join(known.name for known in reversed(STORED_AS))
        raise DTypeError(f"dtype {found} is not supported. Use one of {names}.")
    return found


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f"


def in_registers(array: Array) -> Array:
    """As float32 or int64, which is how a kernel holds it."""
    return array.astype(FLOAT32 if is_float(array.dtype) else INT64, copy=False)


def promote(*dtypes: DType) -> DType:
    """The type of a mixed op's result: the widest, and any float before any integer."""
    return max(dtypes, key=_WIDTH_ORDER.index)


def stored_bytes(dtype: DType, count: int) -> int:
    return count * STORED_AS[dtype].itemsize
