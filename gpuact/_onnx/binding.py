"""ONNX Runtime's `OrtValue` and `IOBinding`, which keep tensors on the device between runs.

Their `device_type` and `device_id` arguments are accepted, and have no effect.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuact._core.dtypes import Array, DType, as_dtype
from gpuact._core.errors import DTypeError, did_you_mean
from gpuact._core.view import View
from gpuact._engine.resident import Resident
from gpuact._onnx.errors import FeedError
from gpuact._onnx.feeds import OnDevice
from gpuact._onnx.tensors import CODES, TYPE_NAMES, checked_shape, dtype_of
from gpuact._runtime.device import Device, default_device
from gpuact._runtime.storage import fill, upload

if TYPE_CHECKING:
    from gpuact._onnx.session import InferenceSession

# A GPU buffer has no address, so `data_ptr` returns an id instead. This maps ids back to values.
_by_pointer: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()


def _element_type(given: Any) -> DType:
    return dtype_of(given) if isinstance(given, int) else as_dtype(given)


class OrtValue(Resident):
    """An array on the device, with the interface of ONNX Runtime's `OrtValue`.

    `OrtValue(tensor)` shares a Tensor's memory. `ga.tensor(value)` copies an OrtValue to a Tensor.
    """

    __slots__ = ()

    def __init__(self, ortvalue: Any) -> None:
        if not isinstance(ortvalue, Resident):
            raise DTypeError(
                f"OrtValue takes a Tensor, not {type(ortvalue).__name__}. "
                "For an array, use OrtValue.ortvalue_from_numpy."
            )
        super().__init__(*ortvalue._real())

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        *,
        device: Device | None = None,
    ) -> OrtValue:
        """Copies a NumPy array to the device, keeping its dtype."""
        array = np.asarray(numpy_obj)
        storage = upload(array, as_dtype(array.dtype), device or default_device())
        return cls(Resident(storage, View.row_major(array.shape)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        *,
        device: Device | None = None,
    ) -> OrtValue:
        """Returns a value full of zeros. `element_type` is a NumPy dtype or an ONNX type code."""
        zeros = np.zeros(checked_shape(shape), _element_type(element_type))
        return cls.ortvalue_from_numpy(zeros, device=device)

    def numpy(self) -> Array:
        """Copies the value to the host, as a NumPy array."""
        return OnDevice(self._storage, self._view).numpy()

    def update_inplace(self, np_arr: Array) -> None:
        """Overwrites the value with a NumPy array of the same shape and dtype."""
        storage, view, array = self._storage, self._view, np.asarray(np_arr)
        if (array.shape, array.dtype) != (view.shape, storage.dtype):
            raise FeedError(
                f"update_inplace: the value is {storage.dtype} {view.shape}, but the array is "
                f"{array.dtype} {array.shape}. They must have the same dtype and shape."
            )
        if not view.is_contiguous or view.size != storage.layout[1]:
            raise FeedError(
                "update_inplace: this value is a view of a Tensor, not a whole buffer. Write to "
                "it with tensor[...] = array."
            )
        fill(storage, array)
        storage.version += 1

    def shape(self) -> list[int]:
        """Returns the size of each axis."""
        return list(self._view.shape)

    def data_type(self) -> str:
        """Returns ONNX's name for the type, such as "tensor(float)"."""
        return TYPE_NAMES[self._storage.dtype]

    def element_type(self) -> int:
        """Returns ONNX's code for the element type, such as `onnx.TensorProto.FLOAT`."""
        return CODES[self._storage.dtype]

    def tensor_size_in_bytes(self) -> int:
        """Returns the number of elements times the size of one element."""
        return self._view.size * self._storage.dtype.itemsize

    def device_name(self) -> str:
        """Always returns "webgpu"."""
        return "webgpu"

    def data_ptr(self) -> int:
        """Returns an id to pass as `buffer_ptr` to an `IOBinding`. It is not a memory address."""
        _by_pointer[id(self)] = self
        return id(self)

    def is_tensor(self) -> bool:
        """Always returns True."""
        return True

    def has_value(self) -> bool:
        """Always returns True."""
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"OrtValue({self.data_type()}, shape={self.shape()})"


class IOBinding:
    """Holds the inputs and outputs for `InferenceSession.run_with_iobinding`.

    Get one from `session.io_binding()`. Every method that takes an OrtValue also takes a Tensor.
    """

    def __init__(self, session: InferenceSession) -> None:
        ports = (*session.get_inputs(), *session.get_overridable_initializers())
        self._input_names = [port.name for port in ports]
        self._output_names = [port.name for port in session.get_outputs()]
        self._feeds: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Binds an input to a NumPy array, which is read again at each run."""
        self._feeds[_known("input", name, self._input_names)] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Binds an input to a value on the device. Runs read it there, with no copy."""
        self._feeds[_known("input", name, self._input_names)] = OrtValue(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds an input to the OrtValue whose `data_ptr()` is `buffer_ptr`."""
        self.bind_ortvalue_input(name, _pointed_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Binds an output to a value on the device, which each run overwrites."""
        self._targets[_known("output", name, self._output_names)] = OrtValue(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output.

        Each run returns it in a new OrtValue or, if `buffer_ptr` is given, writes it into the
        OrtValue that has that `data_ptr()`.
        """
        target = None if buffer_ptr is None else _pointed_at(buffer_ptr, element_type, shape)
        self._targets[_known("output", name, self._output_names)] = target

    def get_outputs(self) -> list[OrtValue]:
        """Returns the outputs of the last run, in the order in which they were bound."""
        if not self._outputs:
            raise FeedError("There are no outputs yet. Call run_with_iobinding first.")
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Returns the outputs of the last run as NumPy arrays."""
        return [value.numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Unbinds all inputs."""
        self._feeds = {}

    def clear_binding_outputs(self) -> None:
        """Unbinds all outputs, and drops the results of the last run."""
        self._targets, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """Does nothing: a device runs its work in order, so uploads finish before a run starts."""

    def synchronize_outputs(self) -> None:
        """Waits until the last run has finished."""
        for device in {value._storage.device for value in self._outputs}:
            device._stream.synchronize()


def _known(kind: str, name: str, names: list[str]) -> str:
    if name not in names:
        raise FeedError(f"the model has no {kind} {name!r}.{did_you_mean(name, names)}")
    return name


def _pointed_at(pointer: int, element_type: Any, shape: Sequence[int] | None) -> OrtValue:
    """Returns the OrtValue whose `data_ptr()` is `pointer`, viewed with the given shape."""
    value = _by_pointer.get(pointer)
    if value is None:
        raise FeedError(
            "buffer_ptr is not the data_ptr() of an OrtValue that still exists, and gpuact "
            "cannot use a raw memory address. Use bind_cpu_input, or bind an OrtValue or a "
            "Tensor."
        )
    storage, view = value._storage, value._view
    sizes = view.shape if shape is None else checked_shape(shape)
    has_type = element_type is None or _element_type(element_type) == storage.dtype
    if not (has_type and view.is_contiguous and math.prod(sizes) <= view.size):
        raise FeedError(
            f"buffer_ptr refers to {value}, but the binding needs a contiguous value of the given "
            f"element_type with room for shape {sizes}."
        )
    return OrtValue(Resident(storage, View.row_major(sizes, view.offset)))
