"""Converts Python numbers to the bytes that a kernel reads from its uniforms."""

import math
import struct
from dataclasses import dataclass

import numpy as np

from gpuact._core.dtypes import BOOL, FLOAT32, FORMATS, Array, DType, is_float
from gpuact._core.errors import DTypeError


@dataclass(frozen=True)
class Variable:
    """A placeholder for a scalar that is supplied at each run, so one plan serves any value."""

    # The scalar's index in the list of numbers that a run supplies.
    position: int
    # bool, int or float. An op may depend on this type, but never on the value.
    type: type
    # The dtype that the value is converted to.
    dtype: DType = FLOAT32
    # The name of the op, for the error that is raised if the value does not fit `dtype`.
    label: str = ""

    def bits(self, number: float) -> bytes:
        return number_bits(self.label, number, self.dtype)


def number_bits(label: str, number: float, dtype: DType) -> bytes:
    """Converts `number` to `dtype`, and returns it as the bytes of a float32 or an int64.

    A float type rounds the number. An integer type raises DTypeError if it is out of range.
    """
    if is_float(dtype):
        return _float_bits(number, dtype)
    if dtype != BOOL and not FORMATS[dtype].least <= number <= FORMATS[dtype].greatest:
        raise DTypeError(
            f"{label}: {number} does not fit {dtype}. Convert to a wider type with .astype() first."
        )
    return struct.pack("<Q", bool(number) if dtype == BOOL else int(number) % 2**64)


def require_in_range(label: str, array: Array, dtype: DType) -> None:
    """Raises if `dtype` is an integer type and `array` holds NaN or a number outside its range.

    Fractions are allowed, because the conversion truncates them.
    """
    if dtype.kind not in "iu" or array.size == 0 or np.can_cast(array.dtype, dtype):
        return
    limits = np.iinfo(dtype)
    for number in (array.min().item(), array.max().item()):
        if not limits.min - 1 < number < limits.max + 1:
            raise DTypeError(
                f"{label}: {number} does not fit {dtype}, which holds {limits.min} to "
                f"{limits.max}. Use a wider type, or clip the numbers first."
            )


def fits_float32(number: int) -> bool:
    """Whether float32 holds `number` exactly."""
    return bool(struct.unpack("<f", _float_bits(number, FLOAT32))[0] == number)


def _float_bits(number: float, dtype: DType) -> bytes:
    try:
        if dtype != FLOAT32:
            with np.errstate(over="ignore"):
                number = float(dtype.type(number))
        return struct.pack("<f", float(number))
    except OverflowError:
        return struct.pack("<f", math.inf if number > 0 else -math.inf)
