"""Maps ONNX's element types to dtypes, and reads ONNX tensors into arrays and constants."""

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
# ONNX names a type as NumPy does, without underscores, except for the three below. Older versions
# of the onnx package lack a few of the types.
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
    """Returns the dtype for an ONNX type code. float64 maps to float32, in which it is computed."""
    if code == TensorProto.DOUBLE:
        return FLOAT32
    if code not in DTYPES:
        raise UnsupportedError(f"type {_CODE_NAMES.get(code, code)} is not supported")
    return DTYPES[code]


def in_float32(array: Array, label: str) -> Array:
    """Rounds a float64 array to float32, and raises if it overflows. Other dtypes are unchanged."""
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
        raise LimitError(f"a tensor may have at most {MAX_RANK} axes, not {len(shape)}.")
    if shape and min(shape) < 0:
        raise ModelError(f"shape {shape} has a negative size.")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise LimitError(f"shape {shape} is past the limit of {MAX_ELEMENTS:,} elements.")
    return shape


def to_array(tensor: TensorProto, model_path: Path | None) -> Array:
    """Reads a tensor into an array. `model_path` is None for a model that was passed as bytes."""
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
    """Reads a tensor whose data is inside the protobuf message.

    Types that NumPy lacks are decoded here, because onnx before 1.19 returns them as other types.
    """
    if dtype.isbuiltin == 1:
        return numpy_helper.to_array(tensor)
    count = math.prod(shape)
    # Each number in int32_data holds one element, or one byte of packed 2-bit or 4-bit elements.
    stored = tensor.raw_data or np.array(tensor.int32_data).astype(f"u{dtype.itemsize}").tobytes()
    if len(stored) != stored_bytes(dtype, count):
        raise ValueError(f"{len(stored):,} bytes do not hold {count:,} elements of {dtype}.")
    return from_stored(stored, dtype, count).reshape(shape)


def to_constant(tensor: TensorProto, model_path: Path | None) -> Value:
    """Returns a tensor as a constant. Large external data is not read until it is needed."""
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
        """Maps the file again for each read, so the pages are freed when the array is dropped."""
        return from_stored(np.memmap(path, np.uint8, "r", offset, (length,)), dtype, size, first)

    def parts() -> Iterator[Array]:
        step = PART_BYTES // dtype.itemsize
        return (mapped(first, min(step, count - first)) for first in range(0, count, step))

    return deferred(shape, dtype, parts, lambda: mapped(0, count).reshape(shape))


def is_four_bit(tensor: TensorProto) -> bool:
    return tensor.data_type in (TensorProto.INT4, TensorProto.UINT4)


def four_bit_codes(tensor: TensorProto, model_path: Path | None) -> Value:
    """Returns a 4-bit tensor as bytes, with two codes in each byte along the last axis.

    The first code is in the low half of the byte. Signed codes have 8 added to make them unsigned.
    """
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
    """Returns the file and the byte offset of a tensor's external data, after checking both."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if model_path and IN_MODEL_FILE in entries:
        location = model_path.name
    about = f"tensor {tensor.name!r} keeps its data in {location!r}"
    if model_path is None:
        raise ModelNotFoundError(f"{about}. Open the model by its path, not from bytes.")
    path = Path(os.path.realpath(model_path.parent / location))
    # In a download cache such as Hugging Face's, the model and its data are both symbolic links
    # into another folder. So the data may also be in the folder that the model's link points to.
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
        f"{about}, which does not hold the expected {length:,} bytes at offset {offset:,}. The "
        "file may be incomplete: download it again.",
    )
    return path, offset
