"""Reads the input files of `run`, `explain` and `tune`, and matches them to a model's inputs."""

from __future__ import annotations

import argparse
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gpuact._cli.extensions import IMAGES, extension_of
from gpuact._cli.files import FileError, holds_arrays, only_array, read_arrays
from gpuact._cli.image_options import ImageOptions
from gpuact._cli.layouts import describe_port, likely_layouts, no_image_input
from gpuact._cli.sizes import shape_mismatch, sizes_of_axes
from gpuact._core.errors import ParameterError, did_you_mean

if TYPE_CHECKING:
    from gpuact._cli.image_files import PhotoFile
    from gpuact._core.dtypes import Array
    from gpuact._core.view import Shape
    from gpuact._onnx.ports import Port
    from gpuact._onnx.session import InferenceSession


class _Loaded(NamedTuple):
    path: str
    array: Array


_Given: TypeAlias = "_Loaded | PhotoFile"


class Inputs(NamedTuple):
    # An array for each input that was given a file, or a list of arrays for a sequence.
    feeds: dict[str, Any]
    # For each input that was given images, their paths in the order of the batch.
    photos: dict[str, list[str]]
    # The size of each of those batches. It is more than the number of images if one was repeated.
    batches: dict[str, int]
    # What was done to the images, as lines to print.
    notes: list[str]


def add_model_arguments(parser: argparse.ArgumentParser, model: str = "an .onnx file") -> None:
    parser.add_argument("model", type=_model_path, help=model)
    parser.add_argument(
        "inputs",
        nargs="*",
        help="images or .npy files, in the inputs' order or as NAME=FILE, "
        "or an .npz file of named arrays",
    )


def _model_path(text: str) -> str:
    if extension_of(text) in IMAGES:
        raise argparse.ArgumentTypeError(f"{text!r} is an image. Put the model before its inputs")
    return text


def describe_feeds(feeds: Mapping[str, Any]) -> str:
    return ", ".join(f"{name!r} {_form(x)}" for name, x in feeds.items())


def _form(feed: Any) -> str:
    if isinstance(feed, list):
        return f"[{', '.join(map(_form, feed))}]"
    return f"{feed.dtype} {feed.shape}"


def load_inputs(
    session: InferenceSession,
    arguments: Sequence[str],
    sizes: Mapping[str, Shape],
    options: ImageOptions,
) -> Inputs:
    """Reads the files in `arguments` into feeds. An input that is given no file gets no feed."""
    model = session._model
    ports = {port.name: port for port in (*model.inputs, *model.overridable)}
    named, unnamed = _read(arguments, ports)
    waiting = [port for port in model.inputs if port.name not in named]
    named |= _matched(unnamed, waiting, model.inputs, options.layout)

    inputs = Inputs({}, {}, {}, [])
    images: dict[str, list[PhotoFile]] = {}
    for name, given in named.items():
        port, loaded = ports[name], [x for x in given if isinstance(x, _Loaded)]
        if len(loaded) == len(given) and (port.is_sequence or len(given) == 1):
            arrays = [_fitted(port, x) for x in loaded]
            inputs.feeds[name] = arrays if port.is_sequence else arrays[0]
        elif loaded:
            raise FileError(f"input {name!r} is given twice. Give it once.")
        else:
            images[name] = [x for x in given if not isinstance(x, _Loaded)]
    if not images and options.size:
        raise ParameterError(
            "--size with no NAME= applies to images, and no input is one. "
            "Name an axis or an input, as in --size batch=8 or --size input=1,3,224,224."
        )
    if not images and (flags := options.given_flags()):
        raise ParameterError(f"{flags[0]} applies to images, and no input is one. Leave it out.")
    for name, photos in images.items():
        from gpuact._cli.images import image_feed

        # Axes with the same name have the same size, so a mask that is loaded sets an image's size.
        shared = sizes_of_axes(model.inputs, inputs.feeds)
        feed = image_feed(ports[name], photos, {**shared, **sizes}, options)
        inputs.feeds[name], inputs.batches[name] = feed.array, feed.batch
        inputs.photos[name] = [photo.path for photo in photos]
        inputs.notes.extend(feed.notes)
    return inputs


def require_every_input(ports: Sequence[Port], feeds: Mapping[str, Any]) -> None:
    if missing := [port for port in ports if not (port.is_optional or port.name in feeds)]:
        first = missing[0]
        kind = "an image or a .npy file" if likely_layouts(first, None) else "a .npy file"
        raise FileError(
            f"no feed for {[port.name for port in missing]}: every input needs a file. "
            f"Add {first.name}=FILE, with {kind} for {describe_port(first)}."
        )


def _read(
    arguments: Sequence[str], ports: Mapping[str, Port]
) -> tuple[dict[str, list[_Given]], list[_Given]]:
    """Reads the files, and returns the contents that name an input and those that do not.

    A name comes from NAME=FILE, from a key in a .npz file, or from the stem of a .npy file.
    """
    named: dict[str, list[_Given]] = {}
    unnamed: list[_Given] = []
    for argument in arguments:
        name = max((x for x in ports if argument.startswith(f"{x}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.exists(argument):
            raise FileError(f"{argument!r} is not a file, and names no input among {list(ports)}.")
        path = argument if name is None else argument[len(name) + 1 :]
        content = _read_file(path)
        if name is not None:
            one = _Loaded(path, only_array(content, path)) if isinstance(content, dict) else content
            named.setdefault(name, []).append(one)
        elif not isinstance(content, dict):
            unnamed.append(content)
        elif len(content) == 1 and not content.keys() & ports.keys():
            unnamed.append(_Loaded(path, *content.values()))
        else:
            for key, array in content.items():
                if key not in ports:
                    raise FileError(
                        f"{path} holds {key!r}, and the model has no input of that name."
                        f"{did_you_mean(key, ports)} It takes {list(ports)}."
                    )
                _refuse_sequence(ports[key])
                named.setdefault(key, []).append(_Loaded(path, array))
    return named, unnamed


def _read_file(path: str) -> dict[str, Array] | PhotoFile:
    """The content decides whether a file holds arrays or an image. Its name does not."""
    if not path:
        raise FileError("an input's file name is empty. Write NAME=FILE, with no space.")
    with open(path, "rb") as file:
        if not file.peek(1):
            raise FileError(f"{path} is empty. Save or copy it again.")
        if holds_arrays(file):
            return read_arrays(file, path)
        from gpuact._cli.image_files import identify

        return identify(file, path)


def _matched(
    unnamed: Sequence[_Given], waiting: Sequence[Port], ports: list[Port], layout: str | None
) -> dict[str, list[_Given]]:
    """Assigns the `unnamed` files to the `waiting` inputs, which have no file yet."""
    matched: dict[str, list[_Given]] = {}
    photos: list[_Given] = [x for x in unnamed if not isinstance(x, _Loaded)]
    for_images = [port.name for port in waiting if likely_layouts(port, layout)]
    if photos and not any(likely_layouts(port, layout) for port in ports):
        raise no_image_input(ports, layout, f"the model has no image input for {photos[0].path}")
    if photos and len(for_images) == 1:
        matched[for_images[0]] = photos
    else:
        for photo in photos:
            if (stem := Path(photo.path).stem) in for_images:
                matched.setdefault(stem, [photo])
    rest = [x for x in unnamed if not any(x is y for given in matched.values() for y in given)]
    free = [port for port in waiting if port.name not in matched]
    if len(rest) > len(free):
        names = [port.name for port in ports]
        raise FileError(f"there are more files than inputs. The model takes {names}.")
    for port, given in zip(free, rest):
        _refuse_sequence(port)
        matched[port.name] = [given]
    return matched


def _refuse_sequence(port: Port) -> None:
    if port.is_sequence:
        raise FileError(f"input {port.name!r} is a sequence. Give NAME=FILE.npy for each tensor.")


def _fitted(port: Port, loaded: _Loaded) -> Array:
    """Converts to the input's dtype, as people often save float64, and checks the shape."""
    from gpuact._onnx.feeds import converted

    array = converted(port, loaded.array)
    if port.dtype is not None and array.dtype != port.dtype:
        raise FileError(
            f"input {port.name!r} must be {port.dtype}, and converting the {array.dtype} in "
            f"{loaded.path} would change its values. Save values that {port.dtype} can hold."
        )
    if not port.is_sequence and (mismatch := shape_mismatch(port, array.shape)):
        raise FileError(
            f"{loaded.path} has shape {array.shape}, but {mismatch}. "
            "Save it in that shape, or match each file to its input with NAME=FILE."
        )
    return array
