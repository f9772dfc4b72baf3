"""The Tensor, and how users' arguments become operands."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuact._api import builders, index_tensors
from gpuact._api.dispatch import Builder, Operand, computed, dispatch, read, write
from gpuact._api.trace import active, refuse_to_lose_gradient, require_real
from gpuact._core.dtypes import BOOL, FLOAT16, FLOAT32, INT64, UINT8, DType, as_dtype, is_float
from gpuact._core.errors import DTypeError, GpuactError, ShapeError, TraceError
from gpuact._core.numbers import require_in_range
from gpuact._core.view import Shape, View
from gpuact._engine.program import Handle
from gpuact._engine.resident import Resident
from gpuact._ops import indexing, matmul, node, pointwise, reduce, subscript
from gpuact._runtime.device import Device, default_device
from gpuact._runtime.sharing import hand_out
from gpuact._runtime.storage import upload

Axes: TypeAlias = int | Sequence[int] | None


class Tensor(Resident):
    """An array on a device. Make one with `gpuact.tensor`.

    `t[index] = value` and `out=` write in place. `t += 1` gives the name a new tensor instead.
    """

    __slots__ = ()
    # So that `array + tensor` comes to us, and stays on the device.
    __array_priority__ = 1000

    def _real(self) -> Handle:
        refuse_to_lose_gradient(self._storage)
        return computed(self._storage, self._view)

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._view.shape

    @property
    def strides(self) -> Shape:
        """The step along each axis, in elements."""
        return self._view.strides

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._storage.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._view.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._view.size

    @property
    def device(self) -> Device:
        """The device that holds the elements."""
        return self._storage.device

    @property
    def buffer(self) -> Any:
        """The `wgpu.GPUBuffer` that starts with these elements. Submits the recorded work."""
        if active.trace is not None:
            raise TraceError(
                "A tensor has no buffer while a function is traced. Ask outside the function."
            )
        require_real(self._storage)
        return hand_out(self._storage, self._view)

    @property
    def batch(self) -> int:
        """N of the last four axes, (N, C, H, W). An axis that is not there is 1."""
        return (1, 1, 1, 1, *self.shape)[-4]

    @property
    def channels(self) -> int:
        """C of (N, C, H, W)."""
        return (1, 1, 1, *self.shape)[-3]

    @property
    def height(self) -> int:
        """H of (N, C, H, W)."""
        return (1, 1, *self.shape)[-2]

    @property
    def width(self) -> int:
        """W of (N, C, H, W)."""
        return (1, *self.shape)[-1]

    def numpy(self) -> NDArray[Any]:
        """A new C-contiguous array. Waits for the tensor's work."""
        array: NDArray[Any] = read([(self._storage, self._view)])[0]
        return array

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ShapeError(
                f"A tensor of shape {self.shape} is not one number. Index it or reduce it first."
            )
        return self.numpy().item()

    def permute(self, *axes: int | Sequence[int]) -> Tensor:
        """A view with the axes in that order."""
        order = indexing.resolve_permutation(_unpacked(axes), self.shape)
        return Tensor(self._storage, self._view.permute(order))

    def transpose(self, a: int, b: int) -> Tensor:
        """A view with two axes swapped."""
        first, second = (indexing.resolve_axis("transpose", axis, self.shape) for axis in (a, b))
        order = list(range(self.ndim))
        order[first], order[second] = second, first
        return Tensor(self._storage, self._view.permute(order))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """A view where strides allow one, else a copy. One size may be −1."""
        sizes = indexing.resolve_new_shape(_unpacked(shape), self.shape)
        view = self._view.reshape(sizes)
        return Tensor(self._storage, view) if view else call(node.reshape, (self,), (sizes,))

    def expand(self, *shape: int | Sequence[int]) -> Tensor:
        """A view that repeats axes of size 1. A size of −1 keeps the axis as it is."""
        sizes = indexing.resolve_expansion(_unpacked(shape), self.shape)
        return Tensor(self._storage, self._view.expand(sizes))

    def contiguous(self) -> Tensor:
        """This tensor if it is row-major, else a row-major copy."""
        return self if self._view.is_contiguous else call(node.copy, (self,))

    def clone(self) -> Tensor:
        """A copy on the device, in the same memory order."""
        return call(pointwise.clone, (self,))

    def astype(self, dtype: DTypeLike) -> Tensor:
        """A converted copy on the device."""
        wanted = as_dtype(dtype)
        return self.clone() if wanted == self.dtype else call(pointwise.cast, (self,), (wanted,))

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The sum over `axis`, or over all axes. float16 is summed in float32."""
        return call(reduce.total, (self,), self._reduction("sum", axis, keepdims))

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The mean over `axis`, or over all axes. NaN if there are no elements."""
        return call(reduce.mean, (self,), self._reduction("mean", axis, keepdims))

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The largest element over `axis`, or over all axes. NaN if any element is."""
        return call(builders.largest, (self,), self._reduction("max", axis, keepdims))

    def _reduction(self, label: str, axis: Axes, keepdims: bool) -> tuple[Shape, bool]:
        return indexing.resolve_axes(label, axis, self.shape), bool(keepdims)

    def __getitem__(self, key: Any) -> Tensor:
        """A view for a basic index, and a copy where the index has integer tensors."""
        part, indices, picks = self._subscript(key)
        return Tensor(*(index_tensors.pick(part, indices, picks) if indices else part))

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        subscript.require_writable(self._view)
        given: Operand
        if isinstance(value, numbers.Real):
            given = _element(value, self.dtype)
        else:
            source = value if isinstance(value, Tensor) else tensor(value, self.dtype, self.device)
            given = (source._storage, source._view)
        part, indices, picks = self._subscript(key)
        index_tensors.assign(part, given, indices, picks)

    def __delitem__(self, key: Any) -> None:
        raise DTypeError("A tensor cannot shrink. Take a slice of the part that you keep.")

    def _subscript(self, key: Any) -> tuple[Handle, list[Handle], indexing.Picks]:
        """The view for the key's basic part, its index tensors, and the axes that those pick."""
        items = key if isinstance(key, tuple) else (key,)
        basic = tuple([indexing.TENSOR if isinstance(x, _INDEX_ARRAYS) else x for x in items])
        view, picks = indexing.apply_basic_indices(self._view, basic)
        indices = []
        for item, axis in zip((x for x in items if isinstance(x, _INDEX_ARRAYS)), picks.axes):
            if isinstance(item, Tensor):
                index_tensors.check_on_device((item._storage, item._view), view.shape[axis])
            else:
                item = tensor(
                    index_tensors.host_indices(item, view.shape[axis]), device=self.device
                )
            indices.append((item._storage, item._view))
        return (self._storage, view), indices, picks

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("A 0-d tensor has no length. Use .item() for its value.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise DTypeError("A tensor lives on its device, so an array of it is always a copy.")
        refuse_to_lose_gradient(self._storage)
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __bool__(self) -> bool:
        return bool(self._read_one())

    def __float__(self) -> float:
        return float(self._read_one())

    def __int__(self) -> int:
        return int(self._read_one())

    def _read_one(self) -> Any:
        if self.size != 1:
            # Inside a trace, that the value cannot be read at all is the more useful news.
            read([(self._storage, View((0,), (1,)))])
        return self.item()

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __reduce__(self) -> tuple[Any, ...]:
        refuse_to_lose_gradient(self._storage)
        return tensor, (self.numpy(), self.dtype.name)

    def __copy__(self) -> Tensor:
        return self.clone()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __add__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.add, (self, other))

    def __radd__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.add, (other, self))

    def __sub__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.subtract, (self, other))

    def __rsub__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.subtract, (other, self))

    def __mul__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.multiply, (self, other))

    def __rmul__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.multiply, (other, self))

    def __truediv__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.divide, (self, other))

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.divide, (other, self))

    def __pow__(self, other: TensorLike) -> Tensor:
        return power(self, other)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(pointwise.power, (other, self))

    def __matmul__(self, other: TensorLike) -> Tensor:
        return call(matmul.matmul, (self, other))

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return call(matmul.matmul, (other, self))

    def __neg__(self) -> Tensor:
        return call(pointwise.negate, (self,))

    def __lt__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(builders.pairwise, (self, other), ("less",))

    def __le__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(builders.pairwise, (self, other), ("less_equal",))

    def __gt__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(builders.pairwise, (other, self), ("less",))

    def __ge__(self, other: TensorLike) -> Tensor:
        return call_with_scalars(builders.pairwise, (other, self), ("less_equal",))

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return call_with_scalars(builders.pairwise, (self, other), ("equal",))

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        return call_with_scalars(builders.pairwise, (self, other), ("not_equal",))

    __hash__ = object.__hash__


TensorLike: TypeAlias = Tensor | ArrayLike
_INDEX_ARRAYS = (Tensor, list, np.ndarray, range)


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments


def _element(number: Any, dtype: DType) -> float:
    """A Python number, as NumPy takes it for an element of `dtype`."""
    if is_float(dtype) or dtype == BOOL:
        return _python_number(number)
    try:
        return int(number)
    except (ValueError, OverflowError):
        raise DTypeError(f"t[index] = value: {number} does not fit {dtype}.") from None


def power(base: TensorLike, exponent: TensorLike, out: Tensor | None = None) -> Tensor:
    """A square is a multiplication, so it gets a plan apart from the other exponents."""
    if isinstance(exponent, numbers.Real) and exponent == 2:
        return call_with_scalars(builders.square, (base,), (type(_python_number(exponent)),), out)
    return call_with_scalars(pointwise.power, (base, exponent), out=out)


def tensor(
    data: TensorLike, dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """Copy an array, a list or a number to a device.

    float32 and float16 keep their type; float64 and Python floats become float32. int8, int16 and
    uint16 become int32, and uint32 becomes int64, unless `dtype` asks for them.

    >>> ga.tensor([[1.0, 2.0, 3.0]]).shape
    (1, 3)
    """
    if device is not None and not isinstance(device, Device):
        raise DTypeError(f"tensor: device is {device!r}. Pass one of ga.devices(), or None.")
    if isinstance(data, Resident):
        data = Tensor(data._storage, data._view)
        dtype = data.dtype if dtype is None else dtype
        if device in (None, data.device):
            return call(builders.row_major_copy, (data,), (as_dtype(dtype),))
    array = as_array(data)
    wanted = _natural_dtype(array.dtype) if dtype is None else as_dtype(dtype)
    require_in_range("tensor", array, wanted)
    if wanted == INT64 and array.dtype.kind == "f" and isinstance(data, list | tuple):
        # One float in a list makes all of it float64, which rounds integers past 2⁵³.
        array = np.array(data, INT64)
    trace = active.trace
    storage = upload(array, wanted, device or (trace and trace.device) or default_device())
    if trace is not None:
        trace.constants.add(storage)
    return Tensor(storage, View.row_major(array.shape))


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
    """Integers that would wrap sooner than int32 are widened, except uint8, which images use."""
    native = dtype.newbyteorder("=")
    if native in (FLOAT16, UINT8, BOOL):
        return native
    if dtype.kind == "f":
        return FLOAT32
    # No type holds all the values of a uint64, so that one is refused.
    return as_dtype(np.promote_types(native, np.int32) if native != np.uint64 else native)


def call(
    build: Builder,
    operands: Sequence[Any],
    options: tuple[Hashable, ...] = (),
    out: Tensor | None = None,
    scalars: bool = False,
) -> Tensor:
    """Apply an op. Operands that are not tensors yet go to the device of those that are."""
    if out is not None and not isinstance(out, Tensor):
        raise DTypeError(f"out must be a Tensor, not {type(out).__name__}. Use ga.tensor first.")
    for operand in (*operands, out):
        if isinstance(operand, Tensor):
            device = operand._storage.device
            break
    else:
        trace = active.trace
        device = (trace and trace.device) or default_device()
    converted: list[Operand] = []
    for operand in operands:
        if not isinstance(operand, Tensor):
            if operand is ABSENT or (scalars and isinstance(operand, numbers.Real)):
                converted.append(None if operand is ABSENT else _python_number(operand))
                continue
            operand = tensor(operand, device=device)
        converted.append((operand._storage, operand._view))
    if out is None:
        return Tensor(*dispatch(device, build, converted, options))
    write(builders.compute_into, (out._storage, out._view), converted, (*options, build))
    return out


def call_with_scalars(
    build: Builder,
    operands: Sequence[Any],
    options: tuple[Hashable, ...] = (),
    out: Tensor | None = None,
) -> Tensor:
    """`call`, for ops in which a plain number travels as a uniform."""
    return call(build, operands, options, out, scalars=True)


# Stands for an optional operand that was left out. A None anywhere else is a mistake.
ABSENT = object()


def optional(operand: TensorLike | None) -> Any:
    return ABSENT if operand is None else operand


def _python_number(number: Any) -> float:
    if isinstance(number, bool):
        return number
    return int(number) if isinstance(number, numbers.Integral) else float(number)
