"""Ports: the declared inputs and outputs of a model, or of a loop's body."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto

from gpuact._core.dtypes import FLOAT32, DType
from gpuact._core.errors import UnsupportedError
from gpuact._onnx.errors import require
from gpuact._onnx.tensors import TYPE_NAMES, dtype_of

FLOAT64: DType = np.dtype("float64")


class Port(NamedTuple):
    """One declared input or output. None stands for a dtype, shape or size that is not declared.

    For a sequence, `dtype` and `shape` describe the tensors in it.
    """

    name: str
    dtype: DType | None
    shape: list[int | str | None] | None
    is_sequence: bool = False
    is_optional: bool = False


class Body(NamedTuple):
    """The inputs and outputs of a loop's body. The body's graph is in `Step.bodies`."""

    inputs: list[Port]
    outputs: list[Port]


def computed_in(dtype: DType) -> DType:
    """Returns the dtype that holds `dtype` on the device: float64 becomes float32."""
    native = dtype.newbyteorder("=")
    return FLOAT32 if native == FLOAT64 else native


@dataclass(frozen=True)
class NodeArg:
    """The name, type and shape of a model's input or output, as ONNX Runtime reports them."""

    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(port: Port) -> "NodeArg":
        names = {**TYPE_NAMES, FLOAT64: "tensor(double)"}
        kind = "tensor(undefined)" if port.dtype is None else names[port.dtype]
        kind = f"seq({kind})" if port.is_sequence else kind
        shape = [] if port.is_sequence else list(port.shape or ())
        return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, shape)


def port_of(info: ValueInfoProto) -> Port:
    # Protobuf returns bytes for a string that is not valid UTF-8.
    require(isinstance(info.name, str), "its name is not UTF-8. Is the file damaged?")
    kind = info.type
    if is_optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if is_sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    if (other := kind.WhichOneof("value")) not in (None, "tensor_type"):
        inside = " inside a sequence or an optional" if is_sequence or is_optional else ""
        raise UnsupportedError(f"a {str(other).removesuffix('_type')}{inside} is not supported")
    tensor = kind.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    dtype = FLOAT64 if tensor.elem_type == TensorProto.DOUBLE else dtype
    shape = [_size(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
    return Port(info.name, dtype, shape, is_sequence, is_optional)


def _size(dim: Any) -> int | str | None:
    # Paddle's exporter writes −1 for a dynamic size.
    is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
    return int(dim.dim_value) if is_fixed else dim.dim_param or None
