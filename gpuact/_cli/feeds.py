"""The arguments that name a model and its inputs, which `run`, `explain` and `tune` share."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpuact._cli.files import FileError, load_array, load_arrays
from gpuact._core.errors import ParameterError

if TYPE_CHECKING:
    from gpuact._core.dtypes import Array
    from gpuact._core.view import Shape
    from gpuact._onnx.ports import Port
    from gpuact._onnx.session import InferenceSession


def add_model_arguments(parser: argparse.ArgumentParser, model: str = "an .onnx file") -> None:
    parser.add_argument("model", help=model)
    parser.add_argument(
        "inputs",
        nargs="*",
        help="NAME=FILE.npy, an .npz file of named arrays, or .npy files in the inputs' order",
    )


def add_size_argument(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        type=_named_sizes,
        metavar="NAME=N[,N...]",
        help=f"the size of a named axis, or the shape of an input (default: {default})",
    )


def _named_sizes(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(r"[0-9]{1,18}([,x][0-9]{1,18})*", sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch=8 or input=1,3,224,224")
    return name, tuple(map(int, re.split("[,x]", sizes)))


def checked_sizes(
    session: InferenceSession, given: Iterable[tuple[str, Shape]]
) -> dict[str, Shape]:
    ports, sizes = session._model.inputs, dict(given)
    axes = {size for port in ports for size in port.shape or () if isinstance(size, str)}
    for name, shape in sizes.items():
        if not (name in axes and len(shape) == 1) and all(port.name != name for port in ports):
            raise ParameterError(
                f"--size {name!r} is neither the shape of an input, {[x.name for x in ports]}, "
                f"nor the one size of an axis, {sorted(axes)}."
            )
    return sizes


def shape_for(port: Port, sizes: Mapping[str, Shape]) -> Shape:
    """A free axis that `sizes` does not name is 1."""
    from gpuact._onnx.tensors import checked_shape

    free = (x if isinstance(x, int) else sizes.get(x or "", (1,))[0] for x in port.shape or ())
    return checked_shape(sizes.get(port.name, free))


def describe_feeds(feeds: Mapping[str, Any]) -> str:
    return ", ".join(f"{name!r} {_form(x)}" for name, x in feeds.items())


def _form(feed: Any) -> str:
    if isinstance(feed, list):
        return f"[{', '.join(map(_form, feed))}]"
    return f"{feed.dtype} {feed.shape}"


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
