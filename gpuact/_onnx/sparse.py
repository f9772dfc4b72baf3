"""Converts ONNX's sparse tensors, which are always constants, to dense arrays at load time."""

import math
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto

from gpuact._core.dtypes import INT64, Array
from gpuact._onnx.errors import require
from gpuact._onnx.tensors import checked_shape, to_array


def dense(tensor: SparseTensorProto, model_path: Path | None) -> Array:
    """Returns the dense array. Each index is a row of coordinates, or a flat row-major offset."""
    shape = checked_shape(tensor.dims)
    values, indices = to_array(tensor.values, model_path), to_array(tensor.indices, model_path)
    if indices.ndim == 1:
        shape, indices = (math.prod(shape),), indices[:, None]
    require(
        values.ndim == 1
        and (indices.dtype, indices.shape) == (INT64, (values.size, len(shape)))
        and ((indices >= 0) & (indices < shape)).all(),
        f"its sparse indices, {indices.dtype} {indices.shape}, must be one int64 position inside "
        f"shape {tuple(tensor.dims)} for each of its {values.size} values.",
    )
    array = np.zeros(shape, values.dtype)
    array[tuple(indices.T)] = values
    return array.reshape(tensor.dims)
