"""ONNX's element types, and its tensors as arrays."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from gpuact._core.dtypes import FLOAT32, FORMATS, Array, DType, from_stored, stored_bytes
from gpuact._core.errors import LimitError, UnsupportedError
from gpuact._core.launch import ceil_div
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._core.view import Shape
from gpuact._onnx.errors import ModelError, ModelNotFoundError, require
from gpuact._onnx.formats import E8M0, FLOAT4
from gpuact._onnx.skim import DEFERRED_BYTES, IN_MODEL_FILE
from gpuact._ops.constant import PART_BYTES, constant, deferred
from gpuact._ops.node import Value

MAX_RANK = 32
_CODE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}
# ONNX's name for a type is NumPy's, but for these differences. An older onnx lacks a few types.
_NAMED = {dtype.name.replace("_", ""): dtype for dtype in FORMATS} | {
    "float": FLOAT32,
    "float8e8m0": E8M0,
    "float4e2m1": FLOAT4,
}
DTYPES: dict[int, DType] = {
    code: _NAMED[name] for code, name in _CODE_NAMES.items() if name in _NAMED
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
TYPE_NAMES = {dtype: f"tensor({_CODE_NAMES[code]})" for dtype, code in CODES.items()}


def dtype_of(code: int) -> DType:
    """The type that we compute in. That of float64 is float32."""
    if code == TensorProto.DOUBLE:
        return FLOAT32
    if code not in DTYPES:
        raise UnsupportedError(f"type {_CODE_NAMES.get(code, code)} is not supported")
    return DTYPES[code]


def in_float32(array: Array, label: str) -> Array:
    """Rounds float64, and leaves any other type as it is."""
    if array.dtype.newbyteorder("=") != np.float64:
        return array
    with np.errstate(over="ignore"):
        rounded = array.astype(FLOAT32)
    lost = np.isinf(rounded) & np.isfinite(array)
    if lost.any():
        raise UnsupportedError(
            f"{label} holds {array[lost][0]:g}, which is past the range of float32, and gpuact "
            "computes float64 in float32. Scale the numbers down."
        )
    return rounded


def checked_shape(sizes: Any) -> Shape:
    shape = tuple(sizes)
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor may have {MAX_RANK} axes, not {len(shape)}.")
    if shape and min(shape) < 0:
        raise ModelError(f"shape {shape} has a negative size.")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise LimitError(f"shape {shape} is past the limit of {MAX_ELEMENTS:,} elements.")
    return shape


def to_array(tensor: TensorProto, model_path: Path | None) -> Array:
    """`model_path` is None for a model that came as bytes."""
    dtype, shape = dtype_of(tensor.data_type), checked_shape(tensor.dims)
    with _reading(tensor):
        if tensor.data_location != TensorProto.EXTERNAL:
            return in_float32(_inline_array(tensor, dtype, shape), "it")
        count = math.prod(shape)
        is_rounded = tensor.data_type == TensorProto.DOUBLE
        length = 8 * count if is_rounded else stored_bytes(dtype, count)
        path, offset = _locate(tensor, length, model_path)
        stored = np.fromfile(path, np.uint8, length, offset=offset)
        flat = stored.view(np.float64) if is_rounded else from_stored(stored, dtype, count)
        return in_float32(flat.reshape(shape), "it")


def _inline_array(tensor: TensorProto, dtype: DType, shape: Shape) -> Array:
    """onnx before 1.19 gives the types that NumPy lacks as other types, so we read those."""
    if dtype.isbuiltin == 1:
        return numpy_helper.to_array(tensor)
    count = math.prod(shape)
    # Each number in int32_data is one element, or one byte of them.
    stored = tensor.raw_data or np.array(tensor.int32_data).astype(f"u{dtype.itemsize}").tobytes()
    if len(stored) != stored_bytes(dtype, count):
        raise ValueError(f"{len(stored):,} bytes do not hold {count:,} elements of {dtype}.")
    return from_stored(stored, dtype, count).reshape(shape)


def to_constant(tensor: TensorProto, model_path: Path | None) -> Value:
    """A large tensor with external data stays in its file for now."""
    dtype, shape = dtype_of(tensor.data_type), checked_shape(tensor.dims)
    count = math.prod(shape)
    is_in_a_file = tensor.data_location == TensorProto.EXTERNAL
    is_rounded = tensor.data_type == TensorProto.DOUBLE
    length = stored_bytes(dtype, count)
    if not is_in_a_file or is_rounded or length < DEFERRED_BYTES:
        return constant(to_array(tensor, model_path))
    with _reading(tensor):
        path, offset = _locate(tensor, length, model_path)

    def mapped(first: int, size: int) -> Array:
        """A new mapping each time, whose pages leave the process when the caller drops it."""
        return from_stored(np.memmap(path, np.uint8, "r", offset, (length,)), dtype, size, first)

    def parts() -> Iterator[Array]:
        step = PART_BYTES // dtype.itemsize
        return (mapped(first, min(step, count - first)) for first in range(0, count, step))

    return deferred(shape, dtype, parts, lambda: mapped(0, count).reshape(shape))


def is_four_bit(tensor: TensorProto) -> bool:
    return tensor.data_type in (TensorProto.INT4, TensorProto.UINT4)


def four_bit_codes(tensor: TensorProto, model_path: Path | None) -> Value:
    """Two to a byte along the last axis, low half first. Signed ones have 8 added."""
    shape = checked_shape(tensor.dims) or (1,)
    count = math.prod(shape)
    as_bytes = TensorProto()
    as_bytes.CopyFrom(tensor)
    as_bytes.data_type, as_bytes.dims[:] = TensorProto.UINT8, [ceil_div(count, 2)]
    codes = to_array(as_bytes, model_path)
    if shape[-1] % 2:
        halves = np.stack([codes & 15, codes >> 4], 1).reshape(-1)[:count].reshape(-1, shape[-1])
        halves = np.pad(halves, ((0, 0), (0, 1)))
        codes = halves[:, ::2] | (halves[:, 1::2] << 4)
    codes = codes ^ np.uint8(0x88) if tensor.data_type == TensorProto.INT4 else codes
    return constant(codes.reshape(*shape[:-1], ceil_div(shape[-1], 2)))


@contextmanager
def _reading(tensor: TensorProto) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is damaged: {error}") from None


def _locate(tensor: TensorProto, length: int, model_path: Path | None) -> tuple[Path, int]:
    """The file and the offset of a tensor's external data."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model_path and IN_MODEL_FILE in entries:
        location = model_path.name
    about = f"tensor {tensor.name!r} keeps its data in {location!r}"
    if model_path is None:
        raise ModelNotFoundError(f"{about}. Open the model by its path, not from bytes.")
    path = Path(os.path.realpath(model_path.parent / location))
    # A download cache links both the model and its data into another folder.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    require(
        not Path(location).anchor and any(path.is_relative_to(folder) for folder in folders),
        f"{about}, which is outside the model's folder. Save the model with its data beside it.",
    )
    if not path.is_file():
        raise ModelNotFoundError(f"{about}, which is missing. Put it in {model_path.parent}.")
    offset = int(entries.get("offset", 0))
    require(
        int(entries.get("length", length)) == length
        and 0 <= offset <= path.stat().st_size - length,
        f"{about}, which lacks its {length:,} bytes at offset {offset:,}. Download it again.",
    )
    return path, offset
