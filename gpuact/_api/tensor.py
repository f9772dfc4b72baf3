"""The `Tensor` class, and `call`, which converts a user's arguments to the operands of an op."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuact._api import builders, subscripts
from gpuact._api.dispatch import Builder, Operand, computed, dispatch, read, write
from gpuact._api.printing import describe, elements
from gpuact._api.signature import called_by_numpy, public
from gpuact._api.trace import active, refuse_to_lose_gradient, require_real
from gpuact._api.upload import from_host, python_number, resolve_device
from gpuact._core.dtypes import DType, as_dtype
from gpuact._core.errors import DTypeError, ExportError, ParameterError, ShapeError, TraceError
from gpuact._core.view import Shape, View
from gpuact._engine.program import Handle
from gpuact._engine.resident import Resident
from gpuact._ops import indexing, matmul, node, pointwise, reduce
from gpuact._runtime.device import Device
from gpuact._runtime.sharing import hand_out

Axes: TypeAlias = int | Sequence[int] | None

ARRAY_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_DLPACK_CPU = (1, 0)


def _operator(op: Builder | str, swapped: bool = False) -> Callable[[Tensor, TensorLike], Tensor]:
    """Makes the method for a binary operator, from a builder or an elementwise function's name."""
    build, options = (builders.pairwise, (op,)) if isinstance(op, str) else (op, ())

    def method(self: Tensor, other: TensorLike, /) -> Tensor:
        return call_with_scalars(build, (other, self) if swapped else (self, other), options)

    return method


class Tensor(Resident):
    """An n-dimensional array on a device. Make one with `gpuact.tensor`.

    `t[index] = value` and `out=` write in place. Unlike in NumPy, `t += 1` does not: it binds the
    name `t` to a new tensor.
    """

    __slots__ = ()
    # Makes NumPy defer to our operators, so that `array + tensor` runs on the device.
    __array_priority__ = 1000

    def _real(self) -> Handle:
        """Returns a handle with real elements, for callers that cannot be traced."""
        refuse_to_lose_gradient(self._storage)
        return computed(self._storage, self._view)

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._view.shape

    @property
    def strides(self) -> Shape:
        """The distance between neighbouring elements along each axis, in elements, not bytes."""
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
    def T(self) -> Tensor:
        """A view with the axes reversed, as in NumPy."""
        return self.permute(range(self.ndim - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ShapeError(
                f"mT needs at least two axes, but the tensor has shape {self.shape}. Add an axis "
                "first."
            )
        return self.transpose(-2, -1)

    @property
    def buffer(self) -> Any:
        """The `wgpu.GPUBuffer` that holds the elements, starting at its first byte.

        Reading this property submits any pending work, so your own commands see the results.
        """
        if active.trace is not None:
            raise TraceError(
                "A tensor has no buffer while ga.compile or ga.grad traces a function. Use "
                ".buffer outside the function."
            )
        require_real(self._storage)
        return hand_out(self._storage, self._view)

    @property
    def batch(self) -> int:
        """N, if the last four axes are read as (N, C, H, W). It is 1 if there is no such axis."""
        return (1, 1, 1, 1, *self.shape)[-4]

    @property
    def channels(self) -> int:
        """C, if the last three axes are read as (C, H, W). It is 1 if there is no such axis."""
        return (1, 1, 1, *self.shape)[-3]

    @property
    def height(self) -> int:
        """H, if the last two axes are read as (H, W). It is 1 if there is no such axis."""
        return (1, 1, *self.shape)[-2]

    @property
    def width(self) -> int:
        """The size of the last axis, W. It is 1 for a 0-d tensor."""
        return (1, *self.shape)[-1]

    @public
    def numpy(self) -> NDArray[Any]:
        """Waits for the tensor to be computed, and copies it to a new C-contiguous NumPy array."""
        array: NDArray[Any] = read([(self._storage, self._view)])[0]
        return array

    @public
    def item(self) -> Any:
        """Returns the tensor's only element as a Python number."""
        if self.size != 1:
            raise ShapeError(
                f"A tensor of shape {self.shape} is not one number. Index it or reduce it first."
            )
        return self.numpy().item()

    @public
    def tolist(self) -> Any:
        """Returns the elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    @public
    def to_device(self, device: Device, /, *, stream: None = None) -> Tensor:
        """Returns a copy on `device`, or this tensor itself if it is already there."""
        if stream is not None:
            raise ParameterError("to_device: a device has only one stream. Pass stream=None.")
        is_there = resolve_device("to_device", device) is self.device
        return self if is_there else tensor(self, device=device)

    @public
    def permute(self, *axes: int | Sequence[int]) -> Tensor:
        """Returns a view with the axes in the given order."""
        order = indexing.resolve_permutation(_unpacked(axes), self.shape)
        return Tensor(self._storage, self._view.permute(order))

    @public
    def transpose(self, a: int, b: int) -> Tensor:
        """Returns a view with axes `a` and `b` swapped."""
        first, second = (indexing.resolve_axis("transpose", axis, self.shape) for axis in (a, b))
        order = list(range(self.ndim))
        order[first], order[second] = second, first
        return Tensor(self._storage, self._view.permute(order))

    @public
    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """Returns the elements in a new shape: a view if the strides allow it, or else a copy.

        One size may be −1, and is then inferred.
        """
        sizes = indexing.resolve_new_shape(_unpacked(shape), self.shape)
        view = self._view.reshape(sizes)
        return Tensor(self._storage, view) if view else call(node.reshape, (self,), (sizes,))

    @public
    def expand(self, *shape: int | Sequence[int]) -> Tensor:
        """Returns a view that broadcasts axes of size 1 to `shape`. −1 keeps an axis's size."""
        sizes = indexing.resolve_expansion(_unpacked(shape), self.shape)
        return Tensor(self._storage, self._view.expand(sizes))

    @public
    def contiguous(self) -> Tensor:
        """Returns a row-major copy, or this tensor itself if it is already row-major."""
        return self if self._view.is_contiguous else call(node.copy, (self,))

    @public
    def clone(self) -> Tensor:
        """Returns a copy on the same device, with the same memory order."""
        return call(pointwise.clone, (self,))

    @public
    def astype(self, dtype: DTypeLike) -> Tensor:
        """Returns a copy on the same device, converted to `dtype`."""
        wanted = as_dtype(dtype)
        return self.clone() if wanted == self.dtype else call(pointwise.cast, (self,), (wanted,))

    @called_by_numpy
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Returns the sum over `axis`, or over all axes. float16 is summed in float32."""
        return call(reduce.total, (self,), self._reduction("sum", axis, keepdims))

    @called_by_numpy
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Returns the mean over `axis`, or over all axes. The mean of no elements is NaN."""
        return call(reduce.mean, (self,), self._reduction("mean", axis, keepdims))

    @called_by_numpy
    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Returns the maximum over `axis`, or over all axes. It is NaN if any element is NaN."""
        return call(builders.largest, (self,), self._reduction("max", axis, keepdims))

    @called_by_numpy
    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Returns the minimum over `axis`, or over all axes. It is NaN if any element is NaN."""
        return _function("min")(self, axis=axis, keepdims=keepdims)

    @called_by_numpy
    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Returns the product over `axis`, or over all axes."""
        return _function("prod")(self, axis=axis, keepdims=keepdims)

    @called_by_numpy
    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Tests whether every element is nonzero, over `axis` or over all axes."""
        return _function("all")(self, axis=axis, keepdims=keepdims)

    @called_by_numpy
    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Tests whether any element is nonzero, over `axis` or over all axes."""
        return _function("any")(self, axis=axis, keepdims=keepdims)

    @called_by_numpy
    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """Returns the index of the first maximum along `axis`, or in the flattened tensor."""
        return _function("argmax")(self, axis=axis, keepdims=keepdims)

    @called_by_numpy
    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        """Returns the index of the first minimum along `axis`, or in the flattened tensor."""
        return _function("argmin")(self, axis=axis, keepdims=keepdims)

    @called_by_numpy
    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """Returns the variance over `axis`, or over all axes, with N − `ddof` as the divisor."""
        return _function("var")(self, axis=axis, correction=ddof, keepdims=keepdims)

    @called_by_numpy
    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        """Returns the standard deviation, which is the square root of `var`."""
        return _function("std")(self, axis=axis, correction=ddof, keepdims=keepdims)

    def _reduction(self, label: str, axis: Axes, keepdims: bool) -> tuple[Shape, bool]:
        return indexing.resolve_axes(label, axis, self.shape), bool(keepdims)

    def __getitem__(self, key: Any) -> Tensor:
        """Returns a view, or a copy if the index contains masks or arrays of integers."""
        return Tensor(*subscripts.get((self._storage, self._view), key))

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        subscripts.put((self._storage, self._view), key, value)

    def __delitem__(self, key: Any) -> None:
        raise DTypeError(
            "Elements cannot be deleted from a tensor. Take a slice of the part that you want to "
            "keep."
        )

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("A 0-d tensor has no length. Use .item() for its value.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        found = self == value
        return isinstance(found, Tensor) and bool(found.any())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise DTypeError(
                "Converting a tensor to an array always makes a copy, because its elements are on "
                "the device. Leave out copy=False."
            )
        refuse_to_lose_gradient(self._storage)
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *ARRAY_API_VERSIONS):
            raise ParameterError(
                f"gpuact does not support version {api_version} of the array API. Ask for "
                f"{ARRAY_API_VERSIONS[-1]}."
            )
        return sys.modules["gpuact"]

    def __dlpack__(
        self,
        /,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """DLPack cannot share a wgpu buffer, so this exports a copy in the host's memory."""
        if copy is False or stream is not None or dl_device not in (None, _DLPACK_CPU):
            raise ExportError(
                "DLPack can export a tensor only as a copy on the CPU. Do not ask for copy=False, "
                "a stream or another device."
            )
        # NumPy 1 can export only the original, unversioned DLPack, which every consumer accepts.
        is_versioned = max_version is not None and not np.__version__.startswith("1.")
        array = self.__array__()
        return array.__dlpack__(max_version=max_version) if is_versioned else array.__dlpack__()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise DTypeError(
                f"A {self.dtype} tensor of shape {self.shape} cannot be used as a Python index. "
                "Only a 0-d integer tensor can."
            )
        return int(self)

    def __complex__(self) -> complex:
        return complex(self._read_one())

    def __bool__(self) -> bool:
        return bool(self._read_one())

    def __float__(self) -> float:
        return float(self._read_one())

    def __int__(self) -> int:
        return int(self._read_one())

    def _read_one(self) -> Any:
        if self.size != 1:
            # `item` is about to raise for the shape. Under `ga.compile`, the more useful error is
            # that no value can be read at all, so try an empty read first.
            read([(self._storage, View((0,), (1,)))])
        return self.item()

    def __repr__(self) -> str:
        return describe(self._storage, self._view)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self) if self.ndim else elements(self._storage, self._view)
        if self.size != 1:
            raise DTypeError(
                f"The format {spec!r} is for one number, and this tensor has shape {self.shape}. "
                "Format its elements, or use np.array2string(t.numpy(), precision=...)."
            )
        return format(self.item(), spec)

    def __reduce__(self) -> tuple[Any, ...]:
        refuse_to_lose_gradient(self._storage)
        return tensor, (self.numpy(), self.dtype.name)

    def __copy__(self) -> Tensor:
        return self.clone()

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    # `t += 1` binds the name to a new tensor, so `__iadd__` is just `__add__`, and so on.
    __add__ = __iadd__ = _operator(pointwise.add)
    __sub__ = __isub__ = _operator(pointwise.subtract)
    __mul__ = __imul__ = _operator(pointwise.multiply)
    __truediv__ = __itruediv__ = _operator(pointwise.divide)
    __floordiv__ = __ifloordiv__ = _operator("floor_divide")
    __mod__ = __imod__ = _operator("remainder")
    __and__ = __iand__ = _operator("bitwise_and")
    __or__ = __ior__ = _operator("bitwise_or")
    __xor__ = __ixor__ = _operator("bitwise_xor")
    __lshift__ = __ilshift__ = _operator("shift_left")
    __rshift__ = __irshift__ = _operator("shift_right")
    __radd__ = _operator(pointwise.add, swapped=True)
    __rsub__ = _operator(pointwise.subtract, swapped=True)
    __rmul__ = _operator(pointwise.multiply, swapped=True)
    __rtruediv__ = _operator(pointwise.divide, swapped=True)
    __rfloordiv__ = _operator("floor_divide", swapped=True)
    __rmod__ = _operator("remainder", swapped=True)
    __rand__ = _operator("bitwise_and", swapped=True)
    __ror__ = _operator("bitwise_or", swapped=True)
    __rxor__ = _operator("bitwise_xor", swapped=True)
    __rlshift__ = _operator("shift_left", swapped=True)
    __rrshift__ = _operator("shift_right", swapped=True)
    __rpow__ = _operator(pointwise.power, swapped=True)
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("less", swapped=True)
    __ge__ = _operator("less_equal", swapped=True)

    def __pow__(self, other: TensorLike) -> Tensor:
        return power(self, other)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return call(matmul.matmul, (self, other))

    __ipow__, __imatmul__ = __pow__, __matmul__

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return call(matmul.matmul, (other, self))

    def __divmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __neg__(self) -> Tensor:
        return call(pointwise.negate, (self,))

    def __pos__(self) -> Tensor:
        return self.clone()

    def __abs__(self) -> Tensor:
        return call(builders.unary, (self,), ("abs",))

    def __invert__(self) -> Tensor:
        return call(builders.unary, (self,), ("bitwise_not",))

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


def _function(name: str) -> Callable[..., Tensor]:
    """Returns the array API function `name`. Importing it at the top would be a circular import."""
    function: Callable[..., Tensor] = getattr(sys.modules["gpuact"], name)
    return function


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """Lets a method accept both `f(2, 3)` and `f((2, 3))`."""
    return arguments[0] if len(arguments) == 1 else arguments


def power(base: TensorLike, exponent: TensorLike, out: Tensor | None = None) -> Tensor:
    """Returns `base ** exponent`. An exponent of 2 gets its own program, which just multiplies."""
    if isinstance(exponent, numbers.Real) and exponent == 2:
        return call_with_scalars(builders.square, (base,), (type(python_number(exponent)),), out)
    return call_with_scalars(pointwise.power, (base, exponent), out=out)


@public
def tensor(
    data: TensorLike, dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """Copies an array, a list or a number to a device, and returns it as a tensor.

    Unless you pass `dtype`, float64 and Python floats become float32; int8, int16 and uint16 become
    int32; and uint32 becomes int64. The other supported dtypes are kept.

    >>> ga.tensor([[1.0, 2.0, 3.0]]).shape
    (1, 3)
    """
    if isinstance(data, Resident):
        data = Tensor(data._storage, data._view)
        dtype = data.dtype if dtype is None else dtype
        if device in (None, data.device):
            return call(builders.row_major_copy, (data,), (as_dtype(dtype),))
    return Tensor(*from_host(data, dtype, device))


def call(
    build: Builder,
    operands: Sequence[Any],
    options: tuple[Hashable, ...] = (),
    out: Tensor | None = None,
    scalars: bool = False,
) -> Tensor:
    """Applies the op that `build` builds, and returns the result, or writes it to `out`.

    Operands that are not tensors are uploaded to the device of the first tensor. With `scalars`,
    plain numbers are not uploaded, and reach the kernel as uniforms.
    """
    if out is not None and not isinstance(out, Tensor):
        raise DTypeError(f"out must be a Tensor, not {type(out).__name__}. Use ga.tensor first.")
    for operand in (*operands, out):
        if isinstance(operand, Tensor):
            device = operand._storage.device
            break
    else:
        device = resolve_device("tensor", None)
    converted: list[Operand] = []
    for operand in operands:
        if not isinstance(operand, Tensor):
            if operand is ABSENT or (scalars and isinstance(operand, numbers.Real)):
                converted.append(None if operand is ABSENT else python_number(operand))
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
    """Like `call`, for ops that accept a plain number as an operand and pass it as a uniform."""
    return call(build, operands, options, out, scalars=True)


# Marks an optional operand that was left out. None cannot serve as the marker, because a user who
# passes None for a required operand must get an error.
ABSENT = object()


def optional(operand: TensorLike | None) -> Any:
    return ABSENT if operand is None else operand
