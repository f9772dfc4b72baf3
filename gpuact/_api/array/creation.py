"""Functions that make a tensor."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from gpuact._api.array.arguments import as_tensor, as_tensors, generate
from gpuact._api.array.manipulation import stack
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call, call_with_scalars, tensor
from gpuact._api.upload import as_array, as_element, python_number, resolve_device
from gpuact._core.dtypes import BOOL, FLOAT32, INT64, DType, as_dtype, is_float
from gpuact._core.errors import DTypeError, ExportError, ParameterError, ShapeError
from gpuact._core.numbers import number_bits
from gpuact._core.view import Shape
from gpuact._ops import node, ranges
from gpuact._ops.indexing import as_int, as_shape
from gpuact._runtime.device import Device

__all__ = [
    "arange",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


@public
def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    *,
    copy: bool | None = None,
) -> Tensor:
    """Converts `obj` to a tensor.

    An array keeps its dtype, except that float64 becomes float32. A tensor that already has the
    right dtype and device is returned as it is, unless `copy=True`.

    >>> ga.asarray(np.int8([1, 2])).dtype
    dtype('int8')
    """
    if device is not None:
        resolve_device("asarray", device)
    fits = isinstance(obj, Tensor) and device in (None, obj.device)
    if fits and not copy and (dtype is None or as_dtype(dtype) == obj.dtype):
        same: Tensor = obj
        return same
    if copy is False:
        raise ParameterError(
            "asarray: copy is False, but an upload or a change of device or dtype needs a copy. "
            "Pass copy=None."
        )
    if _holds_tensors(obj):
        return stack([asarray(x, dtype, device) for x in obj])
    return (
        as_tensor(obj, device)
        if dtype is None and not isinstance(obj, Tensor)
        else tensor(obj, dtype, device)
    )


@public
def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> Tensor:
    """Converts any CPU array that supports DLPack to a tensor.

    >>> ga.from_dlpack(np.float32([1, 2])).tolist()
    [1.0, 2.0]
    """
    if not hasattr(x, "__dlpack__"):
        raise DTypeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__. Use ga.asarray.")
    if copy is False and not (isinstance(x, Tensor) and device in (None, x.device)):
        raise ExportError(
            "from_dlpack: copy is False, but moving the data to the device needs a copy. Pass "
            "copy=None."
        )
    return asarray(x, device=device, copy=copy)


@public
def full(
    shape: int | Sequence[int],
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> Tensor:
    """Returns a tensor filled with `fill_value`.

    The default dtype follows the type of `fill_value`: bool, int64 or float32.

    >>> ga.full(2, 7).tolist()
    [7, 7]
    """
    return _filled("full", as_shape("full", shape), fill_value, dtype, device)


@public
def zeros(
    shape: int | Sequence[int], dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """Returns a tensor of zeros. `dtype` defaults to float32.

    >>> ga.zeros((2, 3)).shape
    (2, 3)
    """
    return _filled("zeros", as_shape("zeros", shape), 0.0, dtype, device)


@public
def ones(
    shape: int | Sequence[int], dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """Returns a tensor of ones. `dtype` defaults to float32.

    >>> ga.ones((2, 3)).shape
    (2, 3)
    """
    return _filled("ones", as_shape("ones", shape), 1.0, dtype, device)


@public
def empty(
    shape: int | Sequence[int], dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """Returns a tensor for you to write into.

    It is filled with zeros, so that it never exposes data left in a reused buffer.

    >>> ga.empty((2, 3)).shape
    (2, 3)
    """
    return _filled("empty", as_shape("empty", shape), 0.0, dtype, device)


@public
def full_like(
    x: TensorLike,
    /,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> Tensor:
    """Returns a tensor filled with `fill_value`, with the shape, dtype and device of `x`.

    >>> ga.full_like([1.0, 2.0], 7).tolist()
    [7.0, 7.0]
    """
    return _filled_like("full_like", x, fill_value, dtype, device)


@public
def zeros_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """Returns a tensor of zeros with the shape, dtype and device of `x`.

    >>> ga.zeros_like([5, 6]).dtype
    dtype('int64')
    """
    return _filled_like("zeros_like", x, 0, dtype, device)


@public
def ones_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """Returns a tensor of ones with the shape, dtype and device of `x`.

    >>> ga.ones_like([5, 6]).dtype
    dtype('int64')
    """
    return _filled_like("ones_like", x, 1, dtype, device)


@public
def empty_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, device: Device | None = None
) -> Tensor:
    """Returns a tensor for you to write into, with the shape, dtype and device of `x`.

    >>> ga.empty_like([5, 6]).dtype
    dtype('int64')
    """
    return _filled_like("empty_like", x, 0, dtype, device)


@public
def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> Tensor:
    """Returns the numbers from `start` up to but not including `stop`, spaced by `step`.

    `arange(n)` starts at 0 and stops before `n`.

    >>> ga.arange(1, 8, 3).tolist()
    [1, 4, 7]
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    first, end, step = (_finite("arange", x) for x in given)
    if step == 0:
        raise ParameterError("arange: step must not be 0. To repeat one value, use ga.full.")
    are_integers = all(isinstance(x, int) for x in (first, end, step))
    wanted = as_dtype(dtype) if dtype is not None else INT64 if are_integers else FLOAT32
    count = max(-((first - end) // step) if are_integers else (end - first) / step, 0)
    count = math.ceil(min(count, 2**63))
    node.check_size("arange", (count,))
    last = first + max(count - 1, 0) * step
    if is_float(wanted):
        return _spaced("arange", first, last, step, count, wanted, device)
    if wanted == BOOL or first % 1 or step % 1:
        raise DTypeError(
            f"arange: {wanted} cannot hold the values {first}, {first + step}, … Use float32."
        )
    for number in (first, last) if count else ():
        number_bits("arange", number, wanted)
    # The step may be too large for int64, even though every result fits. Wrapping it is safe,
    # because the kernel's int64 arithmetic wraps in the same way.
    operands = [(int(x) + 2**63) % 2**64 - 2**63 for x in (first, step)]
    return generate("arange", device, ranges.integers, operands, (count, wanted))


@public
def linspace(
    start: float,
    stop: float,
    /,
    num: int = 50,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    endpoint: bool = True,
) -> Tensor:
    """Returns `num` evenly spaced floats from `start` to `stop`.

    >>> ga.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    first, end = (float(_finite("linspace", x)) for x in (start, stop))
    (count,) = as_shape("linspace", as_int("linspace", "num", num))
    wanted = FLOAT32 if dtype is None else as_dtype(dtype)
    if not is_float(wanted):
        raise DTypeError(
            f"linspace: dtype must be a float type, not {wanted}. Call .astype() on the result "
            "instead."
        )
    steps = max(count - 1 if endpoint else count, 1)
    step = _finite("linspace", (end - first) / steps)
    last = end if steps == count - 1 else first + max(count - 1, 0) * step
    return _spaced("linspace", first, last, step, count, wanted, device)


@public
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> Tensor:
    """Returns a matrix with ones on diagonal `k`, and zeros elsewhere.

    Diagonal 0 is the main diagonal, and a positive `k` is above it.

    >>> ga.eye(2, k=1).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    shape = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    wanted = FLOAT32 if dtype is None else as_dtype(dtype)
    return generate("eye", device, ranges.eye, (_diagonal("eye", k),), (shape, wanted))


@public
def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """Returns the lower triangle of each matrix in `x`, with zeros above diagonal `k`.

    Diagonal 0 is the main diagonal, and a positive `k` is above it.

    >>> ga.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle("tril", as_tensor(x), k)


@public
def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """Returns the upper triangle of each matrix in `x`, with zeros below diagonal `k`.

    Diagonal 0 is the main diagonal, and a positive `k` is above it.

    >>> ga.triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """
    return _triangle("triu", as_tensor(x), k)


@public
def meshgrid(*arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """Returns a coordinate grid for each of the given vectors.

    With `indexing="ij"`, vector i varies along axis i. With "xy", the first two axes are swapped.

    >>> ga.meshgrid([1, 2], [5, 6])[0].tolist()
    [[1, 2], [1, 2]]
    """
    if indexing not in ("xy", "ij"):
        raise ParameterError(f"meshgrid: indexing is {indexing!r}. Use 'xy' or 'ij'.")
    vectors = as_tensors("meshgrid", arrays)
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].size for axis in axes]
    lines = (x.reshape(x.size, *[1] * (len(axes) - 1 - axis)) for x, axis in zip(vectors, axes))
    return [call(node.copy, (line.expand(shape),)) for line in lines]


def _holds_tensors(obj: Any) -> bool:
    """Whether `obj` is a list or tuple with tensors in it, at any depth.

    Such a list must be stacked on the device. NumPy would read its tensors back to the host, which
    breaks tracing and gradients.
    """
    if not isinstance(obj, list | tuple):
        return False
    kinds = set(map(type, obj))
    return Tensor in kinds or (
        not kinds.isdisjoint((list, tuple)) and any(map(_holds_tensors, obj))
    )


def _filled(
    label: str, shape: Shape, value: Any, dtype: DTypeLike | None, device: Device | None
) -> Tensor:
    node.check_size(label, shape)
    if type(value) not in (bool, int, float):
        return call(node.copy, (asarray(value, dtype, device).expand(shape),))
    own = {bool: BOOL, int: INT64, float: FLOAT32}[type(value)]
    wanted = own if dtype is None else as_dtype(dtype)
    number = as_element(label, value, wanted)
    return generate(label, device, _full, (number,), (shape, wanted, label))


def _full(number: float, shape: Shape, dtype: DType, label: str) -> node.Value:
    return node.copy(node.full(shape, number, dtype, label))


def _filled_like(
    label: str, like: TensorLike, value: Any, dtype: DTypeLike | None, device: Device | None
) -> Tensor:
    x = as_tensor(like)
    return _filled(label, x.shape, value, x.dtype if dtype is None else dtype, device or x.device)


def _finite(label: str, number: Any) -> float:
    if getattr(number, "shape", None) == ():
        # Unlike `.item()`, `as_array` raises for a tensor that would lose its gradient.
        number = as_array(number).item()
    if not isinstance(number, numbers.Real) or not abs(python_number(number)) < 2**1023:
        raise ParameterError(f"{label}: takes finite numbers, not {number!r}.")
    return python_number(number)


def _spaced(
    label: str,
    first: float,
    last: float,
    step: float,
    count: int,
    dtype: DType,
    device: Device | None,
) -> Tensor:
    operands = ranges.fixed_point(float(first), float(last), step if count > 1 else 0, count)
    return generate(label, device, ranges.floats, operands, (count, dtype))


def _diagonal(label: str, k: int) -> int:
    """Clamps `k` to ±2³², so that it fits int64. No matrix has a diagonal that far out."""
    return min(max(as_int(label, "k", k), -(2**32)), 2**32)


def _triangle(label: str, x: Tensor, k: int) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(
            f"{label}: x needs at least two axes, but has shape {x.shape}. Add an axis first."
        )
    return call_with_scalars(ranges.triangle, (x, _diagonal(label, k)), (label == "triu",))
