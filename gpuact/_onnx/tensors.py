"""ONNX's element types, and its tensors as arrays."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gpuact._core.dtypes import FORMATS, Array, DType
from gpuact._core.errors import LimitError, UnsupportedError
from gpuact._core.limits import MAX_ELEMENTS
from gpuact._core.view import Shape
from gpuact._onnx.errors import ModelError, ModelNotFoundError, require

MAX_RANK = 32
CODES = {dtype: helper.np_dtype_to_tensor_dtype(dtype) for dtype in FORMATS}
DTYPES: dict[int, DType] = {code: dtype for dtype, code in CODES.items()}
_CODE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}
TYPE_NAMES = {dtype: f"tensor({_CODE_NAMES[code]})" for dtype, code in CODES.items()}


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(f"type {_CODE_NAMES.get(code, code)} is not supported")
    return DTYPES[code]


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
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            return _read_external(tensor, dtype, shape, model_path)
        return numpy_helper.to_array(tensor)
    except ModelError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is damaged: {error}") from None


def _read_external(
    tensor: TensorProto, dtype: DType, shape: Shape, model_path: Path | None
) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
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
    count, offset = math.prod(shape), int(entries.get("offset", 0))
    length = count * dtype.itemsize
    require(
        int(entries.get("length", length)) == length
        and 0 <= offset <= path.stat().st_size - length,
        f"{about}, which lacks its {length:,} bytes at offset {offset:,}. Download it again.",
    )
    return np.fromfile(path, dtype, count, offset=offset).reshape(shape)
