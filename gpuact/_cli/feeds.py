"""The arguments that name a model and its inputs, which `run` and `explain` share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpuact._cli.files import FileError, load_array, load_arrays

if TYPE_CHECKING:
    from gpuact._core.dtypes import Array
    from gpuact._onnx.session import InferenceSession


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument(
        "inputs",
        nargs="*",
        help="NAME=FILE.npy, an .npz file of named arrays, or .npy files in the inputs' order",
    )


def load_feeds(session: InferenceSession, arguments: Sequence[str]) -> dict[str, Any]:
    """Arrays take the model's types where that cuts nothing: people save float64.

    An input that is a sequence is named once for each of its tensors.
    """
    from gpuact._onnx.feeds import converted

    model = session._model
    ports = {port.name: port for port in (*model.inputs, *model.overridable)}
    feeds: dict[str, Array] = {}
    sequences: dict[str, list[Array]] = {}
    unnamed: list[Array] = []
    for argument in arguments:
        name = max((x for x in ports if argument.startswith(f"{x}=")), key=len, default=None)
        if name is not None:
            arrays = {name: load_array(argument[len(name) + 1 :])}
            if ports[name].is_sequence:
                sequences.setdefault(name, []).append(converted(ports[name], arrays[name]))
                continue
        elif "=" in argument and not os.path.exists(argument):
            raise FileError(f"{argument!r} is no file, and names no input among {list(ports)}.")
        else:
            arrays = load_arrays(argument)
        if repeated := arrays.keys() & feeds.keys():
            raise FileError(f"input {repeated.pop()!r} is given twice. Give it once.")
        if len(arrays) == 1 and not arrays.keys() & ports.keys():
            unnamed += arrays.values()
        else:
            feeds |= arrays
    waiting = [port.name for port in model.inputs if port.name not in feeds | sequences]
    if len(unnamed) > len(waiting):
        raise FileError(f"there are more files than inputs. The model takes {list(ports)}.")
    feeds.update(zip(waiting, unnamed))
    for name in feeds.keys() & ports.keys():
        if ports[name].is_sequence:
            raise FileError(f"input {name!r} is a sequence. Give NAME=FILE.npy for each tensor.")
        feeds[name] = converted(ports[name], feeds[name])
    return {**feeds, **sequences}
