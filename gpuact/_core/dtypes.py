"""The table of element types, and how they promote.

Arithmetic is float32 or 64-bit integers; the narrower types are storage, and each op's result is
rounded or wrapped to its own type. So float16 needs no `shader-f16`, and int64 no `shader-int64`.
"""

from collections.abc import Collection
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
UINT64: DType = np.dtype("uint64")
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
    # The range of its finite values.
    least: float
    greatest: float

    @property
    def register4(self) -> str:
        return "vec4<f32>" if self.register == "f32" else "Int4"


def float_format(bits: int, load: str, store: str, greatest: float) -> Format:
    return Format(bits, "f32", load, store, -greatest, greatest)


def signed_format(bits: int, load: str, store: str) -> Format:
    return Format(bits, "Int", load, store, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def unsigned_format(bits: int, load: str, store: str) -> Format:
    return Format(bits, "Int", load, store, 0, 2**bits - 1)


FORMATS: dict[DType, Format] = {
    FLOAT32: float_format(32, "from_bits", "store_float32", (2 - 2**-23) * 2**127),
    FLOAT16: float_format(16, "half_to_float", "float_to_half", 65504.0),
    INT64: signed_format(64, "same_int64", "same_int64"),
    INT32: signed_format(32, "int_from_word", "low_32_bits"),
    np.dtype("int16"): signed_format(16, "load_int16", "low_16_bits"),
    np.dtype("int8"): signed_format(8, "load_int8", "low_8_bits"),
    UINT32: unsigned_format(32, "load_uint32", "low_32_bits"),
    np.dtype("uint16"): unsigned_format(16, "load_uint16", "low_16_bits"),
    UINT8: unsigned_format(8, "load_uint8", "low_8_bits"),
    BOOL: Format(8, "Int", "load_bool", "low_8_bits", 0, 1),
}
# What a Tensor may hold. `_onnx/formats.py` adds rows to the table for what only a model may.
TENSOR_DTYPES = tuple(FORMATS)


def as_dtype(dtype: Any, among: Collection[DType] = TENSOR_DTYPES) -> DType:
    """One of our dtypes, from anything that NumPy takes for one."""
    try:
        found: DType = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        raise DTypeError(f"{dtype!r} is not a dtype. Use 'float32' or 'float16'.") from None
    if found not in among:
        if found == np.float64:
            raise DTypeError("dtype float64 is not supported, as few GPUs have it. Use float32.")
        names = ", ".join(known.name for known in among)
        raise DTypeError(f"dtype {found} is not supported. Use one of {names}.")
    return found


def is_float(dtype: DType) -> bool:
    """The types that NumPy itself lacks are of the kind "V", whatever they hold."""
    kind = dtype.kind
    return kind == "f" or (kind == "V" and dtype in FORMATS and FORMATS[dtype].register == "f32")


def is_half(dtype: DType) -> bool:
    """float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def register_dtype(dtype: DType) -> DType:
    """float32, int64 or uint64, whichever a kernel holds this type in."""
    return FLOAT32 if is_float(dtype) else UINT64 if dtype == UINT64 else INT64


def function_for(name: str, dtype: DType) -> str:
    """The WGSL of one of the catalogue's functions, for operands of `dtype`."""
    if is_float(dtype):
        return f"{name}_float"
    return f"{name}_uint" if dtype == UINT64 and name in _SIGN_MATTERS else f"{name}_int"


# Any other function gives the same bits, whether its operands are int64 or uint64.
_SIGN_MATTERS = frozenset(
    """abs divide floor_divide fmod less less_equal maximum minimum remainder
    shift_right sign""".split()  # noqa: SIM905
)


def in_registers(array: Array) -> Array:
    return array.astype(register_dtype(array.dtype), copy=False)


def promote(*dtypes: DType) -> DType:
    """The type of a mixed op's result.

    Among floats or among integers it is the narrowest that holds every operand's values, as in
    NumPy. A float outranks any integer, as in PyTorch.
    """
    if floats := {dtype for dtype in dtypes if is_float(dtype)}:
        return floats.pop() if len(floats) == 1 else FLOAT32
    common = reduce(np.promote_types, dtypes)
    if common not in FORMATS:
        raise DTypeError("no type holds both uint64 and a signed integer. Convert one of them.")
    return common


def stored_bytes(dtype: DType, count: int) -> int:
    """On a device or in a file, where elements of 2 or 4 bits share a byte. In NumPy none does."""
    return (count * FORMATS[dtype].bits + 7) // 8


def shares_bytes(dtype: DType) -> bool:
    return FORMATS[dtype].bits < 8


def to_stored(array: Array) -> Array:
    """The elements' bytes in row-major order. Of those that share a byte, the first is lowest."""
    flat, bits = np.ascontiguousarray(array).reshape(-1).view(UINT8), FORMATS[array.dtype].bits
    if bits >= 8:
        return flat
    stored = np.zeros(stored_bytes(array.dtype, array.size), UINT8)
    for place in range(8 // bits):
        codes = flat[place :: 8 // bits] & (2**bits - 1)
        stored[: codes.size] |= codes << (place * bits)
    return stored


def from_stored(stored: Any, dtype: DType, count: int, first: int = 0) -> Array:
    """`count` elements of a buffer of bytes, from element `first` on. It may be a view of them."""
    bits = FORMATS[dtype].bits
    if bits >= 8:
        return np.frombuffer(stored, dtype, count, first * dtype.itemsize)
    start, skipped = divmod(first, 8 // bits)
    shared = np.frombuffer(stored, UINT8, stored_bytes(dtype, skipped + count), start)
    codes = np.empty((shared.size, 8 // bits), UINT8)
    for place in range(8 // bits):
        codes[:, place] = (shared >> (place * bits)) & (2**bits - 1)
    return codes.reshape(-1)[skipped : skipped + count].view(dtype)
