"""Loads an ONNX model: reads the file, checks it, and prepares its steps for any input shapes."""

import io
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto, checker, shape_inference

from gpuact._core.errors import GpuactError
from gpuact._graph.steps.graph import Graph
from gpuact._onnx.edits import Edits
from gpuact._onnx.errors import ModelError, ModelNotFoundError, require
from gpuact._onnx.packing import pack_weights
from gpuact._onnx.parse import Context, Parser, opsets_of
from gpuact._onnx.ports import FLOAT64, Port, port_of
from gpuact._onnx.ports import NodeArg as NodeArg  # Users' pickles name it by this module.
from gpuact._onnx.prepare import prepare
from gpuact._onnx.skim import skim
from gpuact._ops.constant import is_constant, keep_in_memory
from gpuact._ops.node import Node

# A file of this size or more is skimmed: its large weights stay on disk until they are needed. A
# smaller file is quicker to parse whole.
_SKIMMED_BYTES = 2**22
_ROUNDED = (
    "This model has float64 tensors. gpuact rounds them to float32 and computes there, so results "
    "have about 7 digits, whatever their type."
)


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
        f"{label} ({size:,} bytes) is truncated, or is not an ONNX model with outputs. "
        "Download or export it again.",
    )
    return proto


def load(
    source: Path | bytes, overridden: Collection[str] = (), edits: Edits | None = None
) -> Model:
    """Loads a model with all its weights in memory, so that it no longer depends on its files.

    `overridden` names the initializers that the caller will feed.
    """
    model = open_model(source, overridden, edits=edits)
    for node in constant_nodes(model.graph):
        keep_in_memory(node)
    return model


def open_model(
    source: Path | bytes,
    overridden: Collection[str] = (),
    packs_floats: bool = False,
    edits: Edits | None = None,
) -> Model:
    """Like `load`, but large weights stay on disk. `pack_weights` explains `packs_floats`."""
    model = _parse(source, overridden, edits)
    prepare(model.graph)
    pack_weights(model.graph, packs_floats)
    return model


def constant_nodes(graph: Graph) -> Iterator[Node]:
    yield from (x.node for x in graph.constants.values() if is_constant(x.node))
    for step in graph.steps:
        for body in step.bodies:
            yield from constant_nodes(body)


def _parse(source: Path | bytes, overridden: Collection[str], edits: Edits | None) -> Model:
    proto = read_proto(source)
    if edits:
        edits.apply(proto)
    parser = Parser(None if isinstance(source, bytes) else source, proto.functions)
    initialized = {tensor.name for tensor in proto.graph.initializer}.difference(overridden)
    inputs, outputs, overridable = [], [], []
    for info in proto.graph.input:
        if info.name in initialized:
            # Use a throwaway parser. This input needs no feed, so an unsupported type here is no
            # reason to refuse the model.
            with Parser().reading("input", info.name):
                overridable.append(port_of(info))
            continue
        with parser.reading("input", info.name):
            inputs.append(port_of(info))
            require(inputs[-1].dtype is not None, "it has no type.")
    for info in proto.graph.output:
        with parser.reading("output", info.name):
            outputs.append(port_of(info))
    names = [port.name for port in inputs]
    require(
        all(names) and len(set(names)) == len(names),
        "two inputs of the model have the same name, or one has none. Export it again.",
    )
    graph = parser.graph(proto.graph, Context(opsets_of(proto.opset_import), {}), names)
    parser.refuse_if_unsupported()
    if graph.captured:
        raise ModelError(
            f"the model reads {graph.captured[0]!r}, which nothing defines. Export it again."
        )
    if parser.has_float64 or any(port.dtype is FLOAT64 for port in (*inputs, *outputs)):
        warnings.warn(_ROUNDED, stacklevel=6)
        if any(port.dtype is None for port in outputs):
            outputs = _with_output_types(proto, outputs)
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


def _with_output_types(proto: ModelProto, outputs: list[Port]) -> list[Port]:
    """Uses ONNX's type inference to find which outputs with no declared type are float64."""
    with suppress(shape_inference.InferenceError, checker.ValidationError, GpuactError):
        inferred = map(port_of, shape_inference.infer_shapes(proto).graph.output)
        return [
            port._replace(dtype=FLOAT64) if port.dtype is None and found.dtype is FLOAT64 else port
            for port, found in zip(outputs, inferred, strict=True)
        ]
    return outputs
