"""Checks what a caller passes to `run` against what the model declares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuact._core.dtypes import Array, DType
from gpuact._core.errors import did_you_mean
from gpuact._core.view import Shape, View
from gpuact._engine.program import Program, input_node
from gpuact._engine.resident import Resident
from gpuact._onnx.errors import FeedError
from gpuact._onnx.model import Port
from gpuact._ops.node import Value, copy
from gpuact._runtime.index_report import download_checked
from gpuact._runtime.storage import Storage


class OnDevice(NamedTuple):
    """A feed, or the place for an output, that is on the device already."""

    storage: Storage
    view: View

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    def numpy(self) -> Array:
        storage, view = self
        if not (view.is_contiguous and storage.is_copyable):
            x = Value(input_node(storage.layout), view)
            ((storage, view),) = Program(storage.device, [x.node], [copy(x)]).run(
                storage.device, [storage]
            )
        return download_checked(storage.device, [(storage, view)])[0]


Feed: TypeAlias = Array | OnDevice


def in_port_order(ports: Sequence[Port], feeds: Mapping[str, Any]) -> list[Feed]:
    names = [port.name for port in ports]
    for name in feeds:
        if name not in names:
            raise FeedError(
                f"the model has no input {name!r}.{did_you_mean(name, names)} It takes {names}."
            )
    if missing := [name for name in names if name not in feeds]:
        raise FeedError(f"no feed for {missing}. The model takes {names}.")
    return [_as_feed(port, feeds[port.name]) for port in ports]


def _as_feed(port: Port, feed: Any) -> Feed:
    if isinstance(feed, Resident):
        return OnDevice(*feed._real())
    try:
        array = np.asarray(feed)
    except (ValueError, TypeError, RuntimeError) as error:
        raise FeedError(f"input {port.name!r} is no array: {error}") from None
    # Python's numbers have no width, so they take the model's.
    return array if hasattr(feed, "dtype") else converted(port, array)


def converted(port: Port, array: Array) -> Array:
    """In the type of `port`, unless that would change an integer or cut a fraction."""
    if port.dtype is None or array.dtype.kind not in "fiub":
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(port.dtype, copy=False)
    return result if port.dtype.kind == "f" or np.array_equal(result, array) else array


def check_feed(port: Port, array: Feed) -> None:
    if array.dtype.newbyteorder("=") != port.dtype:
        raise FeedError(
            f"input {port.name!r} must be {port.dtype}, not {array.dtype}. "
            f"Convert it with .astype('{port.dtype}')."
        )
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
    positions = {port.name: position for position, port in enumerate(ports)}
    for name in wanted:
        if name not in positions:
            raise FeedError(
                f"the model has no output {name!r}.{did_you_mean(name, positions)} "
                f"It gives {list(positions)}."
            )
    return [positions[name] for name in wanted] or list(range(len(ports)))
