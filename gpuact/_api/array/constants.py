"""The constants and dtypes of the array API standard. The dtypes are NumPy's own objects."""

import math
from typing import Final

import numpy as np

__all__ = [
    "bool",
    "complex64",
    "complex128",
    "e",
    "float16",
    "float32",
    "float64",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "nan",
    "newaxis",
    "pi",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

e: Final = math.e
inf: Final = math.inf
nan: Final = math.nan
pi: Final = math.pi
newaxis: Final = None

bool: Final = np.dtype(np.bool_)
int8: Final = np.dtype(np.int8)
int16: Final = np.dtype(np.int16)
int32: Final = np.dtype(np.int32)
int64: Final = np.dtype(np.int64)
uint8: Final = np.dtype(np.uint8)
uint16: Final = np.dtype(np.uint16)
uint32: Final = np.dtype(np.uint32)
float16: Final = np.dtype(np.float16)
float32: Final = np.dtype(np.float32)

# No tensor can have these dtypes. The names exist because libraries compare dtypes with them.
float64: Final = np.dtype(np.float64)
uint64: Final = np.dtype(np.uint64)
complex64: Final = np.dtype(np.complex64)
complex128: Final = np.dtype(np.complex128)
