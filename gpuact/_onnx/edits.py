"""Applies the `SessionOptions` that change results, by editing the model before it is parsed."""

import os
import random
import tempfile
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from gpuact._core.dtypes import Array
from gpuact._core.errors import ParameterError, UnsupportedError
from gpuact._onnx.errors import ModelNotFoundError, require

_RANDOM_OPERATORS = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)
# A node's `seed` attribute is a float32, which holds integers of up to this many bits exactly.
_SEED_BITS = 24

_default_seed: int | None = None


def set_seed(seed: int) -> None:
    """Seeds the random nodes of sessions made from now on, so their numbers can be repeated."""
    global _default_seed
    if not hasattr(seed, "__index__"):
        raise ParameterError(f"the seed must be an integer, not {seed!r}.")
    _default_seed = int(seed)


class Replacement(NamedTuple):
    array: Array
    # Whether a model that lacks the initializer is an error.
    is_required: bool


@dataclass
class Edits:
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, Replacement] = field(default_factory=dict)
    # The contents of external data files, keyed by the path that the model gives for each.
    files: dict[str, bytes] = field(default_factory=dict)
    # The seed for random nodes that have no `seed` attribute.
    seed: int | None = None

    def __bool__(self) -> bool:
        return self.seed is not None or any(vars(self).values())

    def settled(self) -> "Edits":
        """Returns a snapshot that later changes to the options or to `set_seed` do not affect."""
        copied = Edits(**{name: copy(x) for name, x in vars(self).items()})
        return copied if self.seed is not None else replace(copied, seed=_default_seed)

    def apply(self, model: ModelProto) -> None:
        self._fix_sizes(model)
        self._replace_initializers(model)
        if self.files:
            for tensor in _tensors(model):
                self._read_from_memory(tensor)
        if self.seed is not None:
            _seed_random_nodes(model, self.seed)

    def _fix_sizes(self, model: ModelProto) -> None:
        for port in (*model.graph.input, *model.graph.output):
            for dim in port.type.tensor_type.shape.dim:
                by_denotation = self.sizes_by_denotation.get(str(dim.denotation).lower())
                size = self.sizes_by_name.get(dim.dim_param, by_denotation)
                if size is not None:
                    require(
                        not dim.HasField("dim_value") or dim.dim_value in (size, -1),
                        f"{port.name!r} has {dim.denotation} fixed at {dim.dim_value}, so the "
                        f"options cannot make it {size}.",
                    )
                    dim.dim_value = size

    def _replace_initializers(self, model: ModelProto) -> None:
        tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        for name, (array, is_required) in self.initializers.items():
            if name not in tensors:
                require(
                    not is_required,
                    f"the session options replace {name!r}, which is no initializer of this "
                    "model. Check the name.",
                )
                continue
            old, new = tensors[name], numpy_helper.from_array(array, name)
            require(
                (old.data_type, old.dims) == (new.data_type, new.dims),
                f"initializer {name!r} is {_described(old)}, but the options give "
                f"{_described(new)}. They must be the same.",
            )
            old.CopyFrom(new)

    def _read_from_memory(self, tensor: TensorProto) -> None:
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        contents = self.files.get(os.path.normpath(entries.get("location", "")))
        if contents is None:
            return
        offset, length = entries.get("offset", "0"), entries.get("length", str(len(contents)))
        require(
            offset.isdecimal() and length.isdecimal(),
            f"the external data of tensor {tensor.name!r} is damaged.",
        )
        tensor.raw_data = contents[int(offset) : int(offset) + int(length)]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def save_edited(source: Path | bytes, edits: Edits, target: Path) -> None:
    """Saves the model with `edits` applied. No node is fused: plans cannot be written as ONNX."""
    if target.suffix == ".ort":
        raise UnsupportedError(f"cannot write {target} in ORT format. Name an .onnx file.")
    try:
        model = ModelProto.FromString(source if isinstance(source, bytes) else source.read_bytes())
        edits.apply(model)
        is_external = any(x.data_location == TensorProto.EXTERNAL for x in _tensors(model))
        data = target.with_name(f"{target.name}.data")
        if is_external and isinstance(source, Path):
            onnx.load_external_data_for_model(model, str(source.parent))
        # Both files are written beside the target first, so a failure leaves the old ones whole.
        with tempfile.TemporaryDirectory(prefix=".gpuact-", dir=target.parent) as folder:
            partial = Path(folder, target.name)
            onnx.save(
                model, partial, "protobuf", save_as_external_data=is_external, location=data.name
            )
            if Path(folder, data.name).exists():
                os.replace(Path(folder, data.name), data)
            os.replace(partial, target)
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelNotFoundError(
            f"cannot save the model as {target}: {error}. Change optimized_model_filepath."
        ) from None


def _seed_random_nodes(model: ModelProto, seed: int) -> None:
    seeds = random.Random(seed)
    for node in _nodes(model):
        # Dropout can be random only if it has its third input, training_mode. Its `seed` attribute
        # is an integer, where the other operators' is a float.
        is_dropout = node.op_type == "Dropout" and len(node.input) > 2
        is_random = node.domain in ("", "ai.onnx") and (
            is_dropout or node.op_type in _RANDOM_OPERATORS
        )
        if is_random and all(attribute.name != "seed" for attribute in node.attribute):
            own = seeds.getrandbits(_SEED_BITS)
            node.attribute.append(helper.make_attribute("seed", own if is_dropout else float(own)))


def _nodes(model: ModelProto) -> Iterator[NodeProto]:
    def within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
        for node in nodes:
            yield node
            for attribute in node.attribute:
                yield from within(attribute.g.node)

    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        yield from within(nodes)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for node in _nodes(model):
        for attribute in node.attribute:
            yield from attribute.g.initializer
            if attribute.HasField("t"):
                yield attribute.t


def _described(tensor: TensorProto) -> str:
    names = {code: name.lower() for name, code in TensorProto.DataType.items()}
    return f"{names.get(tensor.data_type, tensor.data_type)} {tuple(tensor.dims)}"
