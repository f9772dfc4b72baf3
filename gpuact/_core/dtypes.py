"""The table of element types, and how they promote.

Arithmetic is float32 or int64; the narrower types are storage, and each op's result is rounded or
wrapped to its own type. So float16 needs no `shader-f16`, and int64 no `shader-int64`.
"""

from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuact._core.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

FLOAT32: DType = np.dtype("float32")
FLOAT16: DType = np.dtype("float16")
INT64: DType = np.dtype("int64")
INT32: DType = np.dtype("int32")
UINT32: DType = np.dtype("uint32")
UINT8: DType = np.dtype("uint8")
BOOL: DType = np.dtype("bool")


class Format(NamedTuple):
    """How a dtype lies in a buffer. The strings are WGSL names, most from wgsl/lib/formats.wgsl."""

    bits: int
    # The type in which a kernel holds an element: "f32", or "Int" for 64 bits.
    register: str
    # The functions from an element's bits to a register, and back.
    load: str
    store: str

    @property
    def register4(self) -> str:
        return "vec4<f32>" if self.register == "f32" else "Int4"


FORMATS: dict[DType, Format] = {
    FLOAT32: Format(32, "f32", "from_bits", "store_float32"),
    FLOAT16: Format(16, "f32", "half_to_float", "float_to_half"),
    INT64: Format(64, "Int", "same_int64", "same_int64"),
    INT32: Format(32, "Int", "int_from_word", "low_32_bits"),
    np.dtype("int16"): Format(16, "Int", "load_int16", "low_16_bits"),
    np.dtype("int8"): Format(8, "Int", "load_int8", "low_8_bits"),
    UINT32: Format(32, "Int", "load_uint32", "low_32_bits"),
    np.dtype("uint16"): Format(16, "Int", "load_uint16", "low_16_bits"),
    UINT8: Format(8, "Int", "load_uint8", "low_8_bits"),
    BOOL: Format(8, "Int", "load_bool", "low_8_bits"),
}


def as_dtype(dtype: Any) -> DType:
    """One of our dtypes, from anything that NumPy takes for one."""
    try:
        found: DType = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        raise DTypeError(f"{dtype!r} is not a dtype. Use 'float32' or 'float16'.") from None
    if found not in FORMATS:
        names = ", ".join(known.name for known in FORMATS)
        raise DTypeError(f"dtype {found} is not supported. Use one of {names}.")
    return found


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f"


def register_dtype(dtype: DType) -> DType:
    """float32 or int64, whichever a kernel holds this type in."""
    return FLOAT32 if is_float(dtype) else INT64


def in_registers(array: Array) -> Array:
    return array.astype(register_dtype(array.dtype), copy=False)


def promote(*dtypes: DType) -> DType:
    """The type of a mixed op's result.

    Among floats or among integers it is the narrowest that holds every operand's values, as in
    NumPy. A float outranks any integer, as in PyTorch.
    """
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    return reduce(np.promote_types, floats or dtypes)


def stored_bytes(dtype: DType, count: int) -> int:
    return count * dtype.itemsize
