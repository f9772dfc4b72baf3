"""The session: ONNX Runtime's interface over our plans."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from gpuact._core.cache import BoundedCache
from gpuact._core.errors import DTypeError, GpuactError
from gpuact._engine.explain import Explanation
from gpuact._engine.resident import Resident
from gpuact._onnx.binding import IOBinding, OrtValue
from gpuact._onnx.edits import save_edited
from gpuact._onnx.errors import FeedError, StoppedError
from gpuact._onnx.executable import Executables
from gpuact._onnx.feeds import OnDevice, in_port_order
from gpuact._onnx.model import ModelMetadata, load
from gpuact._onnx.options import SessionOptions
from gpuact._onnx.ports import NodeArg
from gpuact._onnx.providers import OneProvider
from gpuact._onnx.request import Request
from gpuact._onnx.timeline import Timeline
from gpuact._runtime.device import Device

# Sets of overridden initializers. Each has its own weights, as folding depends on the set.
_MAX_VARIANTS = 2


class InferenceSession(OneProvider):
    """Runs an ONNX model on the GPU, with the interface of ONNX Runtime's class of this name.

    `providers`, `provider_options` and ONNX Runtime's other keywords have no effect.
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
        **kwargs: object,
    ) -> None:
        if not isinstance(device, Device | None):
            raise DTypeError(f"device must be one of gpuact.devices(), not {device!r}.")
        # The options of ONNX Runtime itself are accepted, but do not show what was added to them.
        options = sess_options if isinstance(sess_options, SessionOptions) else SessionOptions()
        source = _as_source(path_or_bytes)
        self._source, self._edits, self._device = source, options._edits.settled(), device
        self._timeline = Timeline(options.profile_file_prefix) if options.enable_profiling else None
        self._executables = self._load(frozenset())
        self._model = self._executables.model
        self._input_names = [port.name for port in self._model.inputs]
        self._variants: BoundedCache[Executables] = BoundedCache(_MAX_VARIANTS)
        # Its thread starts with the first `run_async`.
        self._background = ThreadPoolExecutor(1, "gpuact")
        # These are private in ONNX Runtime too, but Optimum and kokoro-onnx read them.
        self._sess_options = options
        self._model_path = str(source) if isinstance(source, Path) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        if options.optimized_model_filepath:
            save_edited(source, self._edits, Path(options.optimized_model_filepath))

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
        executables, request = self._request(output_names, input_feed, run_options)
        if timeline := self._timeline:
            return timeline.timed(executables.run, request)
        return executables.run(request)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Runs on another thread, which calls `callback(outputs, user_data, error_message)`."""
        feeds = copy(input_feed)

        def run_and_call() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except GpuactError as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        # Asking for the result has the executor log an exception that the callback raised.
        self._background.submit(run_and_call).add_done_callback(Future.result)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: object = None,
    ) -> list[OrtValue]:
        """As `run`, but the outputs stay on the device."""
        names = _as_names(output_names)
        targets = [None] * len(names or self._model.outputs)
        return self._run_on_device(names, input_dict_ort_values, run_options, targets)

    def io_binding(self) -> IOBinding:
        """A place to bind feeds and outputs that stay on the device from one run to the next."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        """Computes the bound outputs. A cache that is bound on both sides is updated in place."""
        if not isinstance(iobinding, IOBinding) or not iobinding._targets:
            raise FeedError("Pass the session's io_binding(), with at least one output bound.")
        targets = [OnDevice(*x._real()) if x else None for x in iobinding._targets.values()]
        names, feeds = [*iobinding._targets], iobinding._feeds
        iobinding._outputs = self._run_on_device(names, feeds, run_options, targets)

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

    def get_session_options(self) -> SessionOptions:
        """Those that it was made with."""
        return self._sess_options

    def end_profiling(self) -> str:
        """With `enable_profiling`, saves the time of each run, and gives the file's name."""
        timeline, self._timeline = self._timeline, None
        return timeline.save() if timeline else ""

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, since the epoch; or 0."""
        return self._timeline.start_ns if self._timeline else 0

    def __reduce__(self) -> tuple[Any, ...]:
        if hasattr(self, "__setstate__"):
            # ONNX Runtime's sessions do not pickle, so libraries add these two in a subclass.
            return object.__new__, (type(self),), self.__getstate__()
        options = [SessionOptions(_edits=self._edits)] if self._edits else []
        return type(self), (self._source, *options)

    def __repr__(self) -> str:
        source = self._source
        shown = f"<{len(source):,} bytes>" if isinstance(source, bytes) else repr(str(source))
        return f"InferenceSession({shown})"

    def _run_on_device(
        self,
        names: Sequence[str],
        feeds: Mapping[str, Any],
        run_options: object,
        targets: Sequence[OnDevice | None],
    ) -> list[OrtValue]:
        executables, request = self._request(names, feeds, run_options, targets)
        run, timeline = executables.run_on_device, self._timeline
        handles = timeline.timed(run, request) if timeline else run(request)
        return [OrtValue(Resident(*handle)) for handle in handles]

    def _request(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        run_options: object = None,
        targets: Sequence[OnDevice | None] | None = None,
    ) -> tuple[Executables, Request]:
        wanted = _as_names(output_names)
        stop = None if run_options is None else partial(getattr, run_options, "terminate", False)
        if stop and stop():
            raise StoppedError("the run did not start, as its RunOptions' terminate flag is set.")
        if type(feeds) is dict and len(feeds) == len(self._input_names):
            arrays = [x for name in self._input_names if type(x := feeds.get(name)) is np.ndarray]
            if len(arrays) == len(feeds):
                return self._executables, Request(wanted, arrays, targets, stop)
        if not isinstance(feeds, Mapping):
            raise FeedError(
                f"feeds must be a dict with the keys {self._input_names}, "
                f"not {type(feeds).__name__}."
            )
        executables = self._executables
        if overridden := frozenset(p.name for p in self._model.overridable if p.name in feeds):
            executables = self._variants.get_or_make(overridden, partial(self._load, overridden))
        ordered = in_port_order(executables.model.inputs, feeds)
        return executables, Request(wanted, ordered, targets, stop)

    def _load(self, overridden: frozenset[str]) -> Executables:
        return Executables(load(self._source, overridden, self._edits), self._device)


def _as_source(model: object) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        return Path(model).absolute()
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, ModelProto):
        return model.SerializeToString()
    raise DTypeError(f"InferenceSession takes a path or bytes, not {type(model).__name__}.")


def _as_names(names: object) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, Iterable) and not isinstance(names, str):
        listed = tuple(names)
        if all(isinstance(name, str) for name in listed):
            return listed
    raise FeedError(f"output_names must be a list of names, or None for all, not {names!r}.")
