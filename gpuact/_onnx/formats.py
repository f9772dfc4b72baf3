"""Adds to `FORMATS` the element types that ONNX models may use but a Tensor may not.

The types that NumPy lacks come from ml_dtypes, which only the `onnx` extra installs.
"""

import ml_dtypes
import numpy as np

from gpuact._core.dtypes import (
    FORMATS,
    UINT64,
    DType,
    Format,
    float_format,
    signed_format,
    unsigned_format,
)


def _enter(name: str, form: Format) -> DType:
    dtype: DType = np.dtype(getattr(ml_dtypes, name))
    FORMATS[dtype] = form
    return dtype


def _enter_float(name: str, bits: int, greatest: float) -> DType:
    return _enter(name, float_format(bits, f"load_{name}", f"store_{name}", greatest))


FORMATS[UINT64] = unsigned_format(64, "same_int64", "same_int64")
INT4 = _enter("int4", signed_format(4, "load_int4", "low_4_bits"))
UINT4 = _enter("uint4", unsigned_format(4, "load_uint4", "low_4_bits"))
INT2 = _enter("int2", signed_format(2, "load_int2", "low_2_bits"))
UINT2 = _enter("uint2", unsigned_format(2, "load_uint2", "low_2_bits"))
BFLOAT16 = _enter_float("bfloat16", 16, (2 - 2**-7) * 2**127)
FLOAT8S = (
    _enter_float("float8_e4m3fn", 8, 448.0),
    _enter_float("float8_e4m3fnuz", 8, 240.0),
    _enter_float("float8_e5m2", 8, 57344.0),
    _enter_float("float8_e5m2fnuz", 8, 57344.0),
)
FLOAT4 = _enter_float("float4_e2m1fn", 4, 6.0)
# E8M0 is only an exponent: it holds powers of two, with no sign and no zero.
E8M0 = _enter("float8_e8m0fnu", Format(8, "f32", "load_e8m0", "store_e8m0", 2.0**-127, 2.0**127))
