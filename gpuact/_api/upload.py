"""Converts users' arrays, lists and numbers, and uploads them to a device."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuact._api.trace import active
from gpuact._core.dtypes import BOOL, FLOAT16, FLOAT32, INT64, UINT8, DType, as_dtype
from gpuact._core.errors import DTypeError, GpuactError
from gpuact._core.numbers import require_in_range
from gpuact._core.view import View
from gpuact._engine.program import Handle
from gpuact._runtime.device import Device, default_device
from gpuact._runtime.storage import upload


def resolve_device(label: str, device: Device | None) -> Device:
    """Checks a `device` argument. None means the active trace's device, or else the default one."""
    if device is not None and not isinstance(device, Device):
        raise DTypeError(f"{label}: device is {device!r}. Pass one of ga.devices(), or None.")
    return device or (active.trace and active.trace.device) or default_device()


def from_host(data: Any, dtype: DTypeLike | None, device: Device | None) -> Handle:
    array = as_array(data)
    wanted = _natural_dtype(array.dtype) if dtype is None else as_dtype(dtype)
    require_in_range("tensor", array, wanted)
    if wanted == INT64 and array.dtype.kind == "f" and isinstance(data, list | tuple):
        # If a list holds any float, NumPy converts all of it to float64, which rounds integers
        # above 2⁵³. Convert the list again, straight to int64.
        array = np.array(data, INT64)
    storage = upload(array, wanted, resolve_device("tensor", device))
    if active.trace is not None:
        active.trace.constants.add(storage)
    return storage, View.row_major(array.shape)


def as_array(data: Any) -> NDArray[Any]:
    if getattr(data, "requires_grad", False):
        data = data.detach()
    try:
        only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
        array = np.from_dlpack(data) if only_dlpack else np.asarray(data)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        if isinstance(error, GpuactError):
            raise
        raise DTypeError(
            f"tensor: this {type(data).__name__} is not a rectangular array on the CPU: {error}"
        ) from error
    if array.dtype.kind not in "fiub":
        raise DTypeError(
            f"tensor: takes real numbers, but this {type(data).__name__} holds {array.dtype}. "
            "Convert it to float32 first."
        )
    return array


def _natural_dtype(dtype: DType) -> DType:
    """Returns the dtype that `ga.tensor` gives an array when the user asks for none.

    Narrow integers overflow easily, so they are widened to int32. The exception is uint8, which
    images use.
    """
    native = dtype.newbyteorder("=")
    if native in (FLOAT16, UINT8, BOOL):
        return native
    if dtype.kind == "f":
        return FLOAT32
    # No tensor dtype can hold every uint64, so pass that one on for `as_dtype` to reject.
    return as_dtype(np.promote_types(native, np.int32) if native != np.uint64 else native)


def python_number(number: Any) -> float:
    if isinstance(number, bool):
        return number
    return int(number) if isinstance(number, numbers.Integral) else float(number)


def as_element(label: str, number: Any, dtype: DType) -> float:
    """Converts a number for storing in `dtype`.

    An integer dtype drops the fraction, as in NumPy.
    """
    if dtype.kind in "fb":
        return python_number(number)
    try:
        return int(number)
    except (ValueError, OverflowError):
        raise DTypeError(f"{label}: {number} does not fit {dtype}.") from None
