"""`InferenceSession`, which runs an ONNX model through the interface of ONNX Runtime."""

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
from gpuact._onnx.errors import FeedError, StoppedError, short_list
from gpuact._onnx.executable import Executables
from gpuact._onnx.feeds import OnDevice, in_port_order
from gpuact._onnx.model import ModelMetadata, load
from gpuact._onnx.options import SessionOptions
from gpuact._onnx.ports import NodeArg
from gpuact._onnx.providers import OneProvider
from gpuact._onnx.request import Request
from gpuact._onnx.timeline import Timeline
from gpuact._runtime.device import Device

# Feeding an overridable initializer changes which constants can be folded. So each set of fed
# initializers loads its own copy of the model, and this many of those copies are cached.
_MAX_VARIANTS = 2


class InferenceSession(OneProvider):
    """Runs an ONNX model on the GPU, with the interface of ONNX Runtime's `InferenceSession`.

    `path_or_bytes` is the path of an `.onnx` file, its bytes, or an `onnx.ModelProto`. `device` is
    one of `gpuact.devices()`, or None for the default. `providers`, `provider_options` and ONNX
    Runtime's other keywords are accepted, and have no effect.

    Threads may share a session. Pickling a session stores the model's path, or the model's bytes if
    it was not loaded from a path.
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
        # ONNX Runtime's own SessionOptions is accepted but ignored, because it offers no way to
        # read the initializers and overrides that were added to it.
        options = sess_options if isinstance(sess_options, SessionOptions) else SessionOptions()
        source = _as_source(path_or_bytes)
        self._source, self._edits, self._device = source, options._edits.settled(), device
        self._timeline = Timeline(options.profile_file_prefix) if options.enable_profiling else None
        self._executables = self._load(frozenset())
        self._model = self._executables.model
        self._input_names = [port.name for port in self._model.inputs]
        self._variants: BoundedCache[Executables] = BoundedCache(_MAX_VARIANTS)
        # The executor starts its thread at the first call of `run_async`.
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
        """Runs the model, and returns the named outputs (all, for None) as NumPy arrays.

        `input_feed` maps input names to arrays. It may also hold a Tensor or an OrtValue, which is
        read directly on the device. An ONNX sequence is passed and returned as a list of arrays,
        and an optional with no element as None.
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
        """Runs on a background thread, then calls `callback(outputs, user_data, error_message)`.

        `error_message` is "" if the run succeeded. Otherwise `outputs` is empty.
        """
        feeds = copy(input_feed)

        def run_and_call() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except GpuactError as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        # `Future.result` re-raises any exception from the callback, so that it gets logged.
        self._background.submit(run_and_call).add_done_callback(Future.result)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: object = None,
    ) -> list[OrtValue]:
        """Runs the model like `run`, but returns OrtValues that stay on the device."""
        names = _as_names(output_names)
        targets = [None] * len(names or self._model.outputs)
        return self._run_on_device(names, input_dict_ort_values, run_options, targets)

    def io_binding(self) -> IOBinding:
        """Returns a new `IOBinding`, which keeps inputs and outputs on the device between runs."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        """Runs the model with the inputs and outputs that are bound in `iobinding`.

        A KV cache that is bound as both an input and an output is updated in place.
        """
        if not isinstance(iobinding, IOBinding) or not iobinding._targets:
            raise FeedError(
                "run_with_iobinding needs the IOBinding from session.io_binding(), with at least "
                "one output bound. Call its bind_output first."
            )
        targets = [OnDevice(*x._real()) if x else None for x in iobinding._targets.values()]
        names, feeds = [*iobinding._targets], iobinding._feeds
        iobinding._outputs = self._run_on_device(names, feeds, run_options, targets)

    def explain(self, feeds: Mapping[str, Any]) -> Explanation:
        """Returns the plan that `run` follows for these inputs. Print it to list the kernels."""
        executables, request = self._request(None, feeds)
        return executables.explain(request)

    def get_inputs(self) -> list[NodeArg]:
        """Returns the name, type and shape of each input that has no default value."""
        return [NodeArg.of(port) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """Returns the name, type and shape of each output."""
        return [NodeArg.of(port) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Returns the inputs that have a default value (an initializer) but may still be fed."""
        return [NodeArg.of(port) for port in self._model.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        """Returns the model's metadata: its producer, description and `custom_metadata_map`."""
        return self._model.metadata

    def get_session_options(self) -> SessionOptions:
        """Returns the options that the session was created with."""
        return self._sess_options

    def end_profiling(self) -> str:
        """Stops profiling, saves the time of each run to a file, and returns the file's name.

        Returns "" unless `SessionOptions.enable_profiling` was set.
        """
        timeline, self._timeline = self._timeline, None
        return timeline.save() if timeline else ""

    def get_profiling_start_time_ns(self) -> int:
        """Returns when profiling began, in nanoseconds since the Unix epoch, or 0 if it is off."""
        return self._timeline.start_ns if self._timeline else 0

    def __reduce__(self) -> tuple[Any, ...]:
        if hasattr(self, "__setstate__"):
            # ONNX Runtime's sessions cannot be pickled, so some libraries subclass them and add
            # `__getstate__` and `__setstate__`. Use those methods when they exist.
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
            raise StoppedError(
                "the run did not start, because the terminate flag of its RunOptions is set."
            )
        if type(feeds) is dict and len(feeds) == len(self._input_names):
            arrays = [x for name in self._input_names if type(x := feeds.get(name)) is np.ndarray]
            if len(arrays) == len(feeds):
                return self._executables, Request(wanted, arrays, targets, stop)
        if not isinstance(feeds, Mapping):
            raise FeedError(
                f"feeds must be a dict from input names to arrays, not {type(feeds).__name__}. "
                f"The model's inputs are {short_list(self._input_names)}."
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
