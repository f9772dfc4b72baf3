"""Loads a model: its interface, and its graph made ready for any input signature."""

import io
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto, ValueInfoProto

from gpuact._core.dtypes import DType
from gpuact._core.errors import UnsupportedError
from gpuact._graph.steps.graph import Graph
from gpuact._onnx.errors import ModelError, ModelNotFoundError, require
from gpuact._onnx.packing import pack_weights
from gpuact._onnx.parse import Context, Parser, opsets_of
from gpuact._onnx.prepare import prepare
from gpuact._onnx.skim import skim
from gpuact._onnx.tensors import TYPE_NAMES, dtype_of
from gpuact._ops.constant import is_constant, keep_in_memory
from gpuact._ops.node import Node

# A smaller file is parsed in one go, which is quicker.
_SKIMMED_BYTES = 2**22


class Port(NamedTuple):
    """An input or an output as the model declares it. None stands for what it leaves open."""

    name: str
    dtype: DType | None
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as ONNX Runtime describes one."""

    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(port: Port) -> "NodeArg":
        kind = "tensor(undefined)" if port.dtype is None else TYPE_NAMES[port.dtype]
        return NodeArg(port.name, kind, list(port.shape or ()))


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Model(NamedTuple):
    graph: Graph
    inputs: list[Port]
    outputs: list[Port]
    # Inputs that have an initializer, and so need no feed.
    overridable: list[Port]
    metadata: ModelMetadata


def read_proto(source: Path | bytes) -> ModelProto:
    label = "the model" if isinstance(source, bytes) else str(source)
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            is_large = isinstance(source, Path) and source.stat().st_size >= _SKIMMED_BYTES
            data = b"" if is_large else file.read()
            size = file.seek(0, io.SEEK_END) if is_large else len(data)
            proto = skim(file, size) if is_large else ModelProto.FromString(data)
    except DecodeError:
        proto = ModelProto()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ModelNotFoundError(f"cannot read {label}: {cause}.") from None
    require(
        not data.startswith(b"version https://git-lfs"),
        f"{label} is a Git LFS pointer, not the model itself. Run `git lfs pull`.",
    )
    require(
        proto.graph.output,
        f"{label} ({size:,} bytes) is truncated, or is no ONNX model with outputs. "
        "Download or export it again.",
    )
    return proto


def load(source: Path | bytes, overridden: Collection[str] = ()) -> Model:
    """`overridden` names the initializers that will be fed. No file is needed afterwards."""
    model = open_model(source, overridden)
    for node in constant_nodes(model.graph):
        keep_in_memory(node)
    return model


def open_model(
    source: Path | bytes, overridden: Collection[str] = (), packs_floats: bool = False
) -> Model:
    """Its large weights are still in their files. `pack_weights` explains `packs_floats`."""
    model = _parse(source, overridden)
    prepare(model.graph)
    pack_weights(model.graph, packs_floats)
    return model


def constant_nodes(graph: Graph) -> Iterator[Node]:
    yield from (x.node for x in graph.constants.values() if is_constant(x.node))
    for step in graph.steps:
        for body in step.bodies:
            yield from constant_nodes(body)


def _parse(source: Path | bytes, overridden: Collection[str]) -> Model:
    proto = read_proto(source)
    parser = Parser(None if isinstance(source, bytes) else source, proto.functions)
    initialized = {tensor.name for tensor in proto.graph.initializer}.difference(overridden)
    inputs, outputs, overridable = [], [], []
    for info in proto.graph.input:
        if info.name in initialized:
            with Parser().reading("input", info.name):
                overridable.append(_port(info))
            continue
        with parser.reading("input", info.name):
            inputs.append(_port(info))
            require(inputs[-1].dtype is not None, "it has no type.")
    for info in proto.graph.output:
        with parser.reading("output", info.name):
            outputs.append(_port(info))
    names = [port.name for port in inputs]
    require(all(names) and len(set(names)) == len(names), "each input needs a name of its own.")
    graph = parser.graph(proto.graph, Context(opsets_of(proto.opset_import), {}), names)
    parser.refuse_if_unsupported()
    if graph.captured:
        raise ModelError(f"the model reads {graph.captured[0]!r}, which nothing defines.")
    metadata = ModelMetadata(
        proto.producer_name,
        proto.graph.name,
        proto.domain,
        proto.doc_string,
        proto.graph.doc_string,
        proto.model_version,
        {entry.key: entry.value for entry in proto.metadata_props},
    )
    return Model(graph, inputs, outputs, overridable, metadata)


def _port(info: ValueInfoProto) -> Port:
    # Protobuf gives bytes for a string that is not UTF-8.
    require(isinstance(info.name, str), "its name is not UTF-8. Is the file damaged?")
    kind = info.type.WhichOneof("value")
    if kind not in (None, "tensor_type"):
        raise UnsupportedError(f"a {str(kind).removesuffix('_type')} is not supported")
    tensor = info.type.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    shape = [_size(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
    return Port(info.name, dtype, shape)


def _size(dim: Any) -> int | str | None:
    # Paddle writes −1 for a size that is free.
    is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
    return int(dim.dim_value) if is_fixed else dim.dim_param or None
