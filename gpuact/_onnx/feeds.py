"""Checks feeds, the input values that a caller passes to `run`, against the model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuact._core.dtypes import Array, DType, is_float
from gpuact._core.errors import LimitError, did_you_mean
from gpuact._core.view import Shape, View
from gpuact._engine.program import Program, input_node
from gpuact._engine.resident import Resident
from gpuact._onnx.errors import FeedError, short_list
from gpuact._onnx.ports import FLOAT64, Port, computed_in
from gpuact._onnx.tensors import in_float32
from gpuact._onnx.values import MAX_SEQUENCE
from gpuact._ops.node import Value, copy
from gpuact._runtime.index_report import download_checked
from gpuact._runtime.storage import Storage


class OnDevice(NamedTuple):
    """A tensor that is already on the device: a feed, a result, or an output's destination."""

    storage: Storage
    view: View

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    def copyable(self) -> "OnDevice":
        """Returns this tensor if it can be read back directly, or else a contiguous copy of it."""
        storage, view = self
        if view.is_contiguous and storage.is_copyable:
            return self
        x, device = Value(input_node(storage.layout), view), storage.device
        return OnDevice(*Program(device, [x.node], [copy(x)]).run(device, [storage])[0])

    def numpy(self) -> Array:
        return download_checked(self.storage.device, [self.copyable()])[0]


class Tensors(NamedTuple):
    """An ONNX sequence during a run. The list is on the host; its tensors may be on the device."""

    dtype: DType
    tensors: tuple[Array | OnDevice, ...]


# None stands for an ONNX optional with no element.
Feed: TypeAlias = Array | OnDevice | Tensors | None


def sequence_of(dtype: DType, tensors: Sequence[Array | OnDevice]) -> Tensors:
    if len(tensors) > MAX_SEQUENCE:
        raise LimitError(
            f"a sequence may hold {MAX_SEQUENCE:,} tensors at most, and this one has "
            f"{len(tensors):,}. Stack them into one tensor instead."
        )
    return Tensors(dtype, tuple(tensors))


def in_port_order(ports: Sequence[Port], feeds: Mapping[str, Any]) -> list[Feed]:
    """Returns one feed for each of the model's inputs. Raises if a name is unknown or missing."""
    names = [port.name for port in ports]
    for name in feeds:
        if name not in names:
            raise FeedError(
                f"the model has no input {name!r}.{did_you_mean(name, names)} Its inputs are "
                f"{short_list(names)}."
            )
    if missing := [port.name for port in ports if not (port.is_optional or port.name in feeds)]:
        raise FeedError(
            f"no feed for {short_list(missing)}: every required input needs a value. The model's "
            f"inputs are {short_list(names)}."
        )
    return [_as_feed(port, feeds.get(port.name)) for port in ports]


def _as_feed(port: Port, feed: Any) -> Feed:
    if feed is None and port.is_optional:
        return None
    if not (port.is_sequence and isinstance(feed, list | tuple)):
        return _as_tensor(port, feed)
    assert port.dtype is not None
    tensors = [_as_tensor(port, x) for x in feed]
    for x in tensors:
        _check_dtype(port, x)
    return sequence_of(computed_in(port.dtype), [rounded(port, x) for x in tensors])


def rounded(port: Port, feed: Any) -> Any:
    """Rounds a float64 array to float32. Any other feed is returned unchanged."""
    return in_float32(feed, f"input {port.name!r}") if isinstance(feed, np.ndarray) else feed


def _as_tensor(port: Port, feed: Any) -> Array | OnDevice:
    if isinstance(feed, Resident):
        return OnDevice(*feed._real())
    try:
        array = np.asarray(feed)
    except (ValueError, TypeError, RuntimeError) as error:
        raise FeedError(f"input {port.name!r} cannot be converted to an array: {error}") from None
    # Python numbers and lists have no dtype of their own, so they take the input's dtype.
    return array if hasattr(feed, "dtype") else converted(port, array)


def converted(port: Port, array: Array) -> Array:
    """Casts `array` to the dtype of `port`.

    If that dtype is not a float and the cast would change a value, `array` is returned unchanged.
    """
    if port.dtype is None or array.dtype.kind not in "fiub":
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(port.dtype, copy=False)
    return result if is_float(port.dtype) or np.array_equal(result, array) else array


def _check_dtype(port: Port, array: Array | OnDevice) -> None:
    # float64 is stored as float32 on the device, so a float64 input accepts float32 from there.
    is_rounded = isinstance(array, OnDevice) and port.dtype is FLOAT64
    if array.dtype.newbyteorder("=") != (computed_in(FLOAT64) if is_rounded else port.dtype):
        raise FeedError(
            f"input {port.name!r} must be {port.dtype}, not {array.dtype}. Convert it to "
            f"{port.dtype} first."
        )


def check_feed(port: Port, array: Feed) -> None:
    if array is None or isinstance(array, Tensors):
        return
    if port.is_sequence:
        raise FeedError(f"input {port.name!r} is a sequence. Pass a list of arrays.")
    _check_dtype(port, array)
    if port.shape is None:
        return
    if len(array.shape) != len(port.shape):
        raise FeedError(
            f"input {port.name!r} must have rank {len(port.shape)}, as in {port.shape}, "
            f"but the feed has rank {len(array.shape)} and shape {array.shape}. Reshape it."
        )
    for axis, (size, fixed) in enumerate(zip(array.shape, port.shape)):
        if isinstance(fixed, int) and size != fixed:
            raise FeedError(
                f"input {port.name!r} must have shape {port.shape}, but the feed has "
                f"{array.shape}. Axis {axis} is fixed at {fixed} in the model."
            )


def output_positions(ports: Sequence[Port], wanted: Sequence[str]) -> list[int]:
    """Returns the position of each wanted output, or of every output if `wanted` is empty."""
    positions = {port.name: position for position, port in enumerate(ports)}
    for name in wanted:
        if name not in positions:
            raise FeedError(
                f"the model has no output {name!r}.{did_you_mean(name, positions)} Its outputs "
                f"are {short_list(list(positions))}."
            )
    return [positions[name] for name in wanted] or list(range(len(ports)))
