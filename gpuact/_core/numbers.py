"""Python numbers on their way into a kernel's uniforms."""

import math
import struct
from dataclasses import dataclass

import numpy as np

from gpuact._core.dtypes import BOOL, FLOAT32, FORMATS, Array, DType, is_float
from gpuact._core.errors import DTypeError


@dataclass(frozen=True)
class Variable:
    """Stands for a number that each run of a plan supplies, so that one plan serves any value."""

    # Its index among the run's numbers.
    position: int
    # bool, int or float. That is all that an op may know of it.
    type: type
    # What it must fit or is rounded to, and the op to name if it does not fit.
    dtype: DType = FLOAT32
    label: str = ""

    def bits(self, number: float) -> bytes:
        return number_bits(self.label, number, self.dtype)


def number_bits(label: str, number: float, dtype: DType) -> bytes:
    """`number` as an element of `dtype`, in the float32 or int64 that a kernel holds it in."""
    if is_float(dtype):
        return _float_bits(number, dtype)
    if dtype != BOOL and not FORMATS[dtype].least <= number <= FORMATS[dtype].greatest:
        raise DTypeError(f"{label}: {number} does not fit {dtype}. Convert with .astype() first.")
    return struct.pack("<Q", bool(number) if dtype == BOOL else int(number) % 2**64)


def require_in_range(label: str, array: Array, dtype: DType) -> None:
    """Refuses numbers that an integer type would wrap, and NaN. A fraction is merely cut off."""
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
    return bool(struct.unpack("<f", _float_bits(number, FLOAT32))[0] == number)


def _float_bits(number: float, dtype: DType) -> bytes:
    try:
        if dtype != FLOAT32:
            with np.errstate(over="ignore"):
                number = float(dtype.type(number))
        return struct.pack("<f", float(number))
    except OverflowError:
        return struct.pack("<f", math.inf if number > 0 else -math.inf)
