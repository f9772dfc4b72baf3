"""The table of element types, and the rules for promoting them.

Kernels compute in float32 or in 64-bit integers, which are pairs of 32-bit words. Narrower types
only say how elements are stored: each op's result is rounded or wrapped to its dtype. So no adapter
needs the `shader-f16` or `shader-int64` feature.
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
    """How a dtype is stored in a buffer, and how a kernel reads and writes it.

    The strings name WGSL types and functions, most of them in wgsl/lib/formats.wgsl.
    """

    bits: int
    # The type that a kernel computes in: "f32", or "Int", our 64-bit integer.
    register: str
    # `load` converts an element's stored bits to the register type, and `store` converts back.
    load: str
    store: str
    # The smallest and the largest finite value.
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
# The dtypes that a Tensor can have. `_onnx/formats.py` later adds the model-only ones to FORMATS.
TENSOR_DTYPES = tuple(FORMATS)


def as_dtype(dtype: Any, among: Collection[DType] = TENSOR_DTYPES) -> DType:
    """Converts anything that `np.dtype` accepts to a dtype, and raises unless it is in `among`."""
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
    """Whether `dtype` is a floating-point type.

    Types that NumPy lacks, such as bfloat16 and int4, all have the kind "V". For those, the table
    of formats decides.
    """
    kind = dtype.kind
    return kind == "f" or (kind == "V" and dtype in FORMATS and FORMATS[dtype].register == "f32")


def is_half(dtype: DType) -> bool:
    """Whether `dtype` is float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def register_dtype(dtype: DType) -> DType:
    """Returns the type that kernels compute `dtype` in: float32, int64 or uint64."""
    return FLOAT32 if is_float(dtype) else UINT64 if dtype == UINT64 else INT64


def function_for(name: str, dtype: DType) -> str:
    """Returns the WGSL name of the elementwise function `name` for operands of `dtype`."""
    if is_float(dtype):
        return f"{name}_float"
    return f"{name}_uint" if dtype == UINT64 and name in _SIGN_MATTERS else f"{name}_int"


# The functions that need a separate WGSL version for uint64. All others give the same bits for
# int64 and uint64 operands.
_SIGN_MATTERS = frozenset(
    """abs divide floor_divide fmod less less_equal maximum minimum remainder
    shift_right sign""".split()  # noqa: SIM905
)


def in_registers(array: Array) -> Array:
    """Converts a NumPy array to the type that kernels would compute it in."""
    return array.astype(register_dtype(array.dtype), copy=False)


def promote(*dtypes: DType) -> DType:
    """Returns the result type of an op whose operands have these dtypes.

    If all are floats, or all are integers, it is the narrowest type that holds every operand's
    values, as in NumPy. If floats and integers are mixed, only the floats count, as in PyTorch.
    """
    if floats := {dtype for dtype in dtypes if is_float(dtype)}:
        return floats.pop() if len(floats) == 1 else FLOAT32
    common = reduce(np.promote_types, dtypes)
    if common not in FORMATS:
        raise DTypeError("no type holds both uint64 and a signed integer. Convert one of them.")
    return common


def stored_bytes(dtype: DType, count: int) -> int:
    """Returns the size in bytes of `count` elements on a device or in a file.

    Both pack several 2-bit or 4-bit elements into a byte. A NumPy array gives each a whole byte.
    """
    return (count * FORMATS[dtype].bits + 7) // 8


def shares_bytes(dtype: DType) -> bool:
    return FORMATS[dtype].bits < 8


def to_stored(array: Array) -> Array:
    """Returns the array's bytes in row-major order, as a device or a file stores them.

    Elements narrower than a byte are packed, with the first in the lowest bits.
    """
    flat, bits = np.ascontiguousarray(array).reshape(-1).view(UINT8), FORMATS[array.dtype].bits
    if bits >= 8:
        return flat
    stored = np.zeros(stored_bytes(array.dtype, array.size), UINT8)
    for place in range(8 // bits):
        codes = flat[place :: 8 // bits] & (2**bits - 1)
        stored[: codes.size] |= codes << (place * bits)
    return stored


def from_stored(stored: Any, dtype: DType, count: int, first: int = 0) -> Array:
    """Reads `count` elements from the bytes in `stored`, starting at element `first`.

    This is the inverse of `to_stored`. The result may share memory with `stored`.
    """
    bits = FORMATS[dtype].bits
    if bits >= 8:
        return np.frombuffer(stored, dtype, count, first * dtype.itemsize)
    start, skipped = divmod(first, 8 // bits)
    shared = np.frombuffer(stored, UINT8, stored_bytes(dtype, skipped + count), start)
    codes = np.empty((shared.size, 8 // bits), UINT8)
    for place in range(8 // bits):
        codes[:, place] = (shared >> (place * bits)) & (2**bits - 1)
    return codes.reshape(-1)[skipped : skipped + count].view(dtype)
