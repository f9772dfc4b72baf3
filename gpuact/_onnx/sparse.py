"""ONNX's sparse tensors, which only constants can be. They are made dense as the model loads."""

import math
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto

from gpuact._core.dtypes import INT64, Array
from gpuact._onnx.errors import require
from gpuact._onnx.tensors import checked_shape, to_array


def dense(tensor: SparseTensorProto, model_path: Path | None) -> Array:
    """Each index is a row of coordinates, or one number that counts in row-major order."""
    shape = checked_shape(tensor.dims)
    values, indices = to_array(tensor.values, model_path), to_array(tensor.indices, model_path)
    if indices.ndim == 1:
        shape, indices = (math.prod(shape),), indices[:, None]
    require(
        values.ndim == 1
        and (indices.dtype, indices.shape) == (INT64, (values.size, len(shape)))
        and ((indices >= 0) & (indices < shape)).all(),
        "its sparse indices do not fit its values and its shape.",
    )
    array = np.zeros(shape, values.dtype)
    array[tuple(indices.T)] = values
    return array.reshape(tensor.dims)
