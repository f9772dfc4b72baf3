"""Conversions and checks for arguments that several array API functions share."""

from collections.abc import Hashable, Sequence
from typing import Any

from gpuact._api.compile import device_among
from gpuact._api.dispatch import Builder, Operand, dispatch
from gpuact._api.tensor import Tensor, TensorLike, tensor
from gpuact._api.trace import active, same_device
from gpuact._api.upload import as_array, resolve_device
from gpuact._core.dtypes import TENSOR_DTYPES
from gpuact._core.errors import DTypeError, ParameterError
from gpuact._core.view import Shape
from gpuact._engine.resident import Resident
from gpuact._ops.indexing import resolve_axes
from gpuact._runtime.device import Device


def as_tensor(x: TensorLike, like: Any = None) -> Tensor:
    """Converts `x` to a tensor.

    Unlike `ga.tensor`, it does not widen an array's integer dtype. `like` chooses the device for an
    upload: it is a device, or a tensor whose device to use.
    """
    if isinstance(x, Tensor):
        return x
    device = like.device if isinstance(like, Tensor) else like if isinstance(like, Device) else None
    if isinstance(x, Resident):
        return tensor(x, device=device)
    array = as_array(x)
    own = array.dtype.newbyteorder("=")
    return tensor(array, own if own in TENSOR_DTYPES else None, device)


def as_tensors(label: str, arrays: Any) -> list[Tensor]:
    """Converts each of `arrays` to a tensor, uploading to the device of the first tensor."""
    try:
        items = list(arrays)
    except TypeError:
        raise DTypeError(f"{label}: takes a list of tensors, not {arrays!r}.") from None
    device = device_among(items)
    return [as_tensor(x, device) for x in items]


def as_flag(label: str, name: str, value: Any) -> bool:
    if isinstance(value, Tensor) or getattr(value, "ndim", 0) > 0 or value not in (True, False):
        raise ParameterError(f"{label}: {name} must be True or False, not {value!r}.")
    return bool(value)


def reduced_axes(label: str, x: Tensor, axis: Any, keepdims: Any) -> tuple[Shape, bool]:
    return resolve_axes(label, axis, x.shape), as_flag(label, "keepdims", keepdims)


def generate(
    label: str,
    device: Device | None,
    build: Builder,
    numbers: Sequence[Operand],
    options: tuple[Hashable, ...],
) -> Tensor:
    """Applies an op that has no tensor operand, and so must be told which device to run on."""
    device, trace = resolve_device(label, device), active.trace
    if trace is not None:
        trace.device = same_device(trace.device or device, device)
    return Tensor(*dispatch(device, build, numbers, options))
