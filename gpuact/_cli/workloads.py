"""What `gpuact tune` runs: a model on given or made-up inputs, or a language model on tokens."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import gpuact as ga
from gpuact._cli.feeds import describe_feeds, load_inputs
from gpuact._cli.image_options import ImageOptions
from gpuact._cli.sizes import checked_sizes, is_named, shape_for, sizes_of_axes
from gpuact._core.dtypes import UINT8, Array, is_float
from gpuact._core.errors import DeviceError, GpuactError, ParameterError

if TYPE_CHECKING:
    from gpuact._core.view import Shape
    from gpuact._onnx.ports import Port

DEFAULT_MAX_LENGTH = 2048
_TIMED_PROMPT, _TIMED_TOKENS = 128, 8
_NO_IMAGE_FLAGS = ImageOptions()


class Task(NamedTuple):
    """Something to time, such as "A token". One call of `run` does it `times` times."""

    name: str
    run: Callable[[], object]
    times: int = 1


class Workload(NamedTuple):
    description: str
    # Runs every kernel that is to be tuned, at least once.
    exercise: Callable[[], object]
    # These are timed untuned and tuned, to see what the whole model has gained.
    tasks: list[Task]


def load_workload(
    name: str,
    files: Sequence[str],
    sizes: Sequence[tuple[str, Shape]],
    max_length: int | None,
    tell: Callable[[str], None],
    options: ImageOptions = _NO_IMAGE_FLAGS,
) -> Workload:
    """Loads the model called `name`, and returns the work to tune it on.

    A folder or a Hub repository is run as a language model. So is a decoder's .onnx file, unless it
    is given inputs or sizes.
    """
    has_inputs = bool(files or sizes or options.given_flags())
    is_repository = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(?<!\.onnx)", name, re.ASCII)
    if os.path.isdir(name) or (is_repository and not os.path.exists(name)):
        if has_inputs:
            raise ParameterError(
                f"{name} is taken for a language model, which needs no inputs and no --size. "
                "Leave them out, or name an .onnx file."
            )
        return _of_language_model(_language_model(name, max_length or DEFAULT_MAX_LENGTH, tell))
    session = ga.onnx.InferenceSession(name)
    names = [port.name for port in session._model.inputs]
    if "input_ids" in names and any(x.startswith("past") for x in names) and not has_inputs:
        del session
        return _of_language_model(ga.onnx.LanguageModel(name, max_length or DEFAULT_MAX_LENGTH))
    if max_length:
        raise ParameterError(
            "--max-length is for a language model that is given no input files. "
            "Set this model's sizes with --size."
        )
    checked = checked_sizes(session._model.inputs, sizes)
    inputs = load_inputs(session, files, checked, options)
    workload = _of_session(session, inputs.feeds, checked)
    return workload._replace(description="\n".join([*inputs.notes, workload.description]))


def _of_session(
    session: ga.onnx.InferenceSession, given: Mapping[str, Any], sizes: Mapping[str, Shape]
) -> Workload:
    ports = session._model.inputs
    missing = [port for port in ports if port.name not in given and not port.is_optional]
    sizes = {**sizes_of_axes(ports, given), **sizes}
    # A free first axis is nearly always the batch. No other size can be guessed.
    firsts = [port.shape[0] for port in ports if port.shape and len(port.shape) > 1]
    batches = set(filter(is_named, firsts))
    for port in missing:
        _require_sizes(port, {*sizes, *batches})
    random = np.random.default_rng(0)
    feeds = {**given, **{x.name: _made_up(x, shape_for(x, sizes), random) for x in missing}}
    _require_real_values(feeds)
    shown = describe_feeds(feeds)

    def exercise() -> None:
        try:
            session.run(None, feeds)
        except GpuactError as error:
            if not missing or isinstance(error, DeviceError):
                raise
            raise type(error)(
                f"with made-up inputs, {shown}: {error} Give real ones as .npy or .npz files."
            ) from None

    note = f" (made up: {', '.join(repr(port.name) for port in missing)})" if missing else ""
    note = " (made up)" if missing and not given else note
    task = Task("A run", partial(session.run, None, feeds))
    return Workload(f"Inputs: {shown or 'none'}{note}", exercise, [task])


def _require_real_values(feeds: Mapping[str, Any]) -> None:
    """Refuses empty or all-NaN inputs, on which a faulty kernel variant would pass its check."""
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    if arrays and not any(x.size for x in arrays.values()):
        raise ParameterError("the inputs have no elements. Give the sizes that you will run.")
    for name, x in arrays.items():
        if x.size and x.dtype.kind == "f" and np.isnan(x).all():
            raise ParameterError(f"input {name!r} is all NaN. Give data like your real inputs.")


def _require_sizes(port: Port, known: set[Any]) -> None:
    """Raises unless the shape of `port` follows from the `known` names of inputs and axes."""
    if port.name in known:
        return
    shape = port.shape or []
    free = [
        axis
        for position, axis in enumerate(shape)
        if not (isinstance(axis, int) or axis in known or (position == 0 and len(shape) > 1))
    ]
    if free or port.shape is None:
        options = [f"--size {axis}=N" for axis in dict.fromkeys(free)]
        if not free or not all(map(is_named, free)):
            each = [str(x) if isinstance(x, int) else "N" for x in shape] or ["N", "N", "..."]
            options = [f"--size {port.name}={','.join(each)}"]
        raise ParameterError(
            f"The fastest kernels depend on the sizes, and the model leaves the shape of "
            f"{port.name!r} open. Give the sizes that you use, as {' '.join(options)}, "
            "or give input files."
        )


def _made_up(port: Port, shape: Shape, random: np.random.Generator) -> Array | list[Array]:
    """Random floats or bytes. Other integers are 1, which is valid as a token, length or mask."""
    dtype = np.dtype("float32") if port.dtype is None else port.dtype
    array: Array
    if is_float(dtype):
        # A lone number, such as a scale or a temperature, may have to be positive.
        array = random.standard_normal(shape, np.float32) if np.prod(shape) > 1 else np.ones(shape)
    else:
        array = random.integers(0, 256, shape, UINT8) if dtype == UINT8 else np.ones(shape, dtype)
    array = np.asarray(array).astype(dtype, copy=False)
    return [array] if port.is_sequence else array


def _language_model(
    name: str, max_length: int, tell: Callable[[str], None]
) -> ga.onnx.LanguageModel:
    """Loads the model as `gpuact chat` does, if the `chat` extra and a tokenizer are there."""
    is_folder = os.path.isdir(name)
    patterns = ("tokenizer.json", "*/tokenizer.json", "*/*/tokenizer.json")
    if not is_folder or any(any(Path(name).glob(pattern)) for pattern in patterns):
        try:
            from gpuact._chat.load import load
        except ImportError:
            pass
        else:
            return load(name, max_length, tell)[0]
    if not is_folder:
        raise GpuactError(
            f"{name} is not a file or folder. For a Hub repository: pip install 'gpuact[chat]'"
        )
    return ga.onnx.LanguageModel(name, max_length)


def _of_language_model(model: ga.onnx.LanguageModel) -> Workload:
    from gpuact._onnx.language.decoders import BUCKETS, FIRST_CAPACITY

    # One position is left for the token that is generated.
    longest = model.max_length - 1
    if longest < 2:
        raise ParameterError(
            f"A context of {model.max_length} tokens is too short to tune. Raise --max-length."
        )
    ids = np.random.default_rng(0).integers(0, model._vocabulary, longest).tolist()

    def step_to(length: int) -> None:
        list(model.generate(ids[:length], 1))

    def exercise() -> None:
        """Runs each size of the key-value cache with each prompt size that has its own kernels."""
        capacity = FIRST_CAPACITY
        while capacity // 2 < longest or capacity == FIRST_CAPACITY:
            end = min(capacity, model.max_length) - 1
            for length in (end - BUCKETS[1], end):
                step_to(max(length, 1))
            capacity *= 2

    tokens = min(_TIMED_TOKENS, longest // 2)
    prompt = min(_TIMED_PROMPT + 1, longest - tokens)
    first_ids = itertools.cycle((0, 1))

    def read_prompt() -> None:
        # Changing the first token stops the model from reusing its cache of the last prompt.
        ids[0] = next(first_ids)
        step_to(prompt)

    def decode() -> None:
        for length in range(prompt + 1, prompt + 1 + tokens):
            step_to(length)

    return Workload(
        f"Language model: {model._path}, for contexts of up to {model.max_length:,} tokens",
        exercise,
        [Task(f"A prompt of {prompt} tokens", read_prompt), Task("A token", decode, tokens)],
    )
