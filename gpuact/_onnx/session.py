"""The session: ONNX Runtime's interface over our plans."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from gpuact._core.cache import BoundedCache
from gpuact._core.errors import DTypeError
from gpuact._engine.explain import Explanation
from gpuact._engine.resident import Resident
from gpuact._onnx.binding import IOBinding, OrtValue
from gpuact._onnx.errors import FeedError
from gpuact._onnx.executable import Executables
from gpuact._onnx.feeds import OnDevice, in_port_order
from gpuact._onnx.model import ModelMetadata, load
from gpuact._onnx.ports import NodeArg
from gpuact._onnx.request import Request
from gpuact._runtime.device import Device

# Sets of overridden initializers. Each has its own weights, as folding depends on the set.
_MAX_VARIANTS = 2


class InferenceSession:
    """Runs an ONNX model on the GPU, with the interface of ONNX Runtime's class of this name.

    `sess_options`, `providers` and `provider_options` are accepted and have no effect.
    Threads may share a session. It pickles as its path, or as its bytes if it came from bytes.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: Device | None = None,
    ) -> None:
        if not isinstance(device, Device | None):
            raise DTypeError(f"device must be one of gpuact.devices(), not {device!r}.")
        self._source = _as_source(path_or_bytes)
        self._device = device
        self._model = load(self._source)
        self._input_names = [port.name for port in self._model.inputs]
        self._executables = Executables(self._model, device)
        self._variants: BoundedCache[Executables] = BoundedCache(_MAX_VARIANTS)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None, as NumPy arrays.

        A sequence is a list of arrays, and an optional with no element is None.
        A feed that is a Tensor or an OrtValue is read where it is, on the device.
        """
        executables, request = self._request(output_names, input_feed)
        return executables.run(request)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: object = None,
    ) -> list[OrtValue]:
        """As `run`, but the outputs stay on the device."""
        targets = [None] * len(output_names or self._model.outputs)
        return self._run_on_device(output_names, input_dict_ort_values, targets)

    def io_binding(self) -> IOBinding:
        """A place to bind feeds and outputs that stay on the device from one run to the next."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        """Computes the bound outputs. A cache that is bound on both sides is updated in place."""
        if not isinstance(iobinding, IOBinding) or not iobinding._targets:
            raise FeedError("Pass the session's io_binding(), with at least one output bound.")
        targets = [OnDevice(*x._real()) if x else None for x in iobinding._targets.values()]
        iobinding._outputs = self._run_on_device([*iobinding._targets], iobinding._feeds, targets)

    def explain(self, feeds: Mapping[str, Any]) -> Explanation:
        """The plan that `run` follows for these feeds. Print it for a line on each kernel."""
        executables, request = self._request(None, feeds)
        return executables.explain(request)

    def get_inputs(self) -> list[NodeArg]:
        """The name, type and shape of each input that needs a feed."""
        return [NodeArg.of(port) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The name, type and shape of each output."""
        return [NodeArg.of(port) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, and may be fed all the same."""
        return [NodeArg.of(port) for port in self._model.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        """The producer, the description, and the exporter's own `custom_metadata_map`."""
        return self._model.metadata

    def get_providers(self) -> list[str]:
        """One name, as no node ever falls back to another provider."""
        return ["GpuactExecutionProvider"]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source,)

    def __repr__(self) -> str:
        source = self._source
        shown = f"<{len(source):,} bytes>" if isinstance(source, bytes) else repr(str(source))
        return f"InferenceSession({shown})"

    def _run_on_device(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        targets: Sequence[OnDevice | None],
    ) -> list[OrtValue]:
        executables, request = self._request(names, feeds, targets)
        return [OrtValue(Resident(*handle)) for handle in executables.run_on_device(request)]

    def _request(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        targets: Sequence[OnDevice | None] | None = None,
    ) -> tuple[Executables, Request]:
        wanted = () if output_names is None else _as_names(output_names)
        if type(feeds) is dict and len(feeds) == len(self._input_names):
            arrays = [x for name in self._input_names if type(x := feeds.get(name)) is np.ndarray]
            if len(arrays) == len(feeds):
                return self._executables, Request(wanted, arrays, targets)
        if not isinstance(feeds, Mapping):
            raise FeedError(
                f"feeds must be a dict with the keys {self._input_names}, "
                f"not {type(feeds).__name__}."
            )
        executables = self._executables
        if overridden := frozenset(p.name for p in self._model.overridable if p.name in feeds):
            executables = self._variants.get_or_make(overridden, partial(self._load, overridden))
        ordered = in_port_order(executables.model.inputs, feeds)
        return executables, Request(wanted, ordered, targets)

    def _load(self, overridden: frozenset[str]) -> Executables:
        return Executables(load(self._source, overridden), self._device)


def _as_source(model: object) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        return Path(model).absolute()
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, ModelProto):
        return model.SerializeToString()
    raise DTypeError(f"InferenceSession takes a path or bytes, not {type(model).__name__}.")


def _as_names(names: object) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise FeedError(f"output_names must be a list of names, or None for all, not {names!r}.")
    return tuple(names)
