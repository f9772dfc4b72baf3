"""`ga.quantize`, and the versions of `linear` and `embedding` that read a quantized weight."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call, optional, tensor
from gpuact._api.upload import as_array
from gpuact._core.dtypes import FLOAT16, FLOAT32, DType, is_float, promote
from gpuact._core.errors import DTypeError, ParameterError, ShapeError
from gpuact._core.launch import round_up
from gpuact._core.view import Shape
from gpuact._ops import packed
from gpuact._ops import quantize as rounding
from gpuact._ops.indexing import as_int
from gpuact._ops.matmul import check_bias, finish_layer
from gpuact._ops.node import Value, arange, copy, reshape
from gpuact._ops.packed import PackedWeight, Packing
from gpuact._ops.pointwise import Activate, cast, require_float

_BLOCK_SIZES = (16, 32, 64, 128, 256)


class QuantizedTensor:
    """A weight stored on a device in 4 or 8 bits a value. Make one with `gpuact.quantize`."""

    def __init__(self, shape: Shape, dtype: DType, packing: Packing, arrays: list[Tensor]) -> None:
        self._shape, self._dtype, self._packing = shape, dtype, packing
        # The weight is cut by rows into pieces that any device can bind. This list has three
        # tensors for each piece: its codes (the packed integers), its scales and its zero points.
        self._arrays = arrays

    @property
    def shape(self) -> Shape:
        """The shape of the original weight."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The float dtype of the dequantized weight."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The total size of the packed values, scales and zero points, in bytes."""
        return sum(array.size * array.dtype.itemsize for array in self._arrays)

    @public
    def dequantize(self) -> Tensor:
        """Converts the weight back to an ordinary tensor of floats."""
        return self._call(_dequantize, (), ())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise DTypeError(
            "A QuantizedTensor can only be the weight of gpuact.linear or gpuact.embedding. For "
            "anything else, call its dequantize() first."
        )

    def __repr__(self) -> str:
        bits, block_size = self._packing
        return f"QuantizedTensor(shape={self.shape}, {bits=}, {block_size=})"

    def _call(
        self, build: Callable[..., Value], operands: tuple[Any, ...], options: tuple[Hashable, ...]
    ) -> Tensor:
        described = (build, len(operands), self._shape, self._dtype, self._packing)
        return call(_with_weight, (*operands, *self._arrays), (*options, len(options), described))


def _with_weight(*arguments: Any) -> Value:
    """Rebuilds the weight from the arguments that `QuantizedTensor._call` flattened.

    It then calls the real builder with the weight, its shape and its dtype, followed by that
    builder's own operands and options.
    """
    *rest, option_count, (build, operand_count, shape, dtype, packing) = arguments
    end = len(rest) - option_count
    pieces = packed.in_pieces(rest[operand_count:end], 3)
    weight = PackedWeight(math.prod(shape[:-1]), shape[-1], packing, pieces)
    found: Value = build(weight, shape, dtype, *rest[:operand_count], *rest[end:])
    return found


def _rounded(matrix: Value, packing: Packing, which: int) -> Value:
    return rounding.quantize(matrix, packing)[which]


def _dequantize(weight: PackedWeight, shape: Shape, dtype: DType) -> Value:
    return copy(reshape(cast(packed.packed_rows(weight, arange(weight.rows)), dtype), shape))


def _rows(weight: PackedWeight, shape: Shape, dtype: DType, ids: Value) -> Value:
    return copy(cast(packed.packed_rows(weight, ids), dtype))


def _linear(
    weight: PackedWeight,
    shape: Shape,
    dtype: DType,
    x: Value,
    bias: Value | None,
    activation: Activate | None,
) -> Value:
    require_float("linear", x)
    if len(shape) != 2:
        raise ShapeError(f"linear: the weight has shape {shape}, not (out_features, in_features).")
    check_bias(bias, shape[:1])
    return finish_layer(packed.packed_product(x, weight), bias, activation, promote(x.dtype, dtype))


def quantized_linear(
    x: TensorLike, weight: QuantizedTensor, bias: TensorLike | None, activation: Activate | None
) -> Tensor:
    return weight._call(_linear, (x, optional(bias)), (activation,))


def quantized_rows(weight: QuantizedTensor, ids: TensorLike) -> Tensor:
    return weight._call(_rows, (ids,), ())


@public
def quantize(weight: TensorLike, bits: int = 4, block_size: int = 32) -> QuantizedTensor:
    """Rounds a weight to 4 or 8 bits a value, and returns it as a `QuantizedTensor`.

    Each block of `block_size` values along the last axis gets its own scale and zero point.
    `linear` and `embedding` accept the result as their weight, and read it without unpacking it
    first.

    >>> w = ga.quantize(np.ones((64, 128)))
    >>> w.nbytes, round(ga.linear(np.ones(128), w)[0].item())
    (5376, 128)
    """
    packing = Packing(
        as_int("quantize", "bits", bits), as_int("quantize", "block_size", block_size)
    )
    if packing.bits not in (4, 8) or packing.block_size not in _BLOCK_SIZES:
        raise ParameterError(
            f"quantize: bits must be 4 or 8 and block_size one of {_BLOCK_SIZES}, "
            f"not {bits} and {block_size}."
        )
    # Upload an array one piece at a time, because the whole of it may not fit in one buffer.
    source = weight if isinstance(weight, Tensor) else as_array(weight)
    if not is_float(source.dtype):
        raise DTypeError(f"quantize: takes floats, not {source.dtype}. Convert it with .astype().")
    if source.ndim == 0:
        raise ShapeError("quantize: a 0-d tensor has no axis to cut into blocks. Pass a matrix.")
    rows, depth = math.prod(source.shape[:-1]), source.shape[-1]
    packed.check_depth("quantize", depth)
    arrays: list[Tensor] = []
    if source.size:
        matrix = source.reshape(rows, depth)
        step = packed.rows_in_a_piece(round_up(depth, packing.block_size) * FLOAT32.itemsize)
        for first in range(0, rows, step):
            part = matrix[first : first + step]
            part = part if isinstance(part, Tensor) else tensor(part)
            arrays += [call(_rounded, (part,), (packing, which)) for which in range(3)]
    dtype = FLOAT16 if source.dtype == FLOAT16 else FLOAT32
    return QuantizedTensor(tuple(source.shape), dtype, packing, arrays)
