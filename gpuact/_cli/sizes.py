"""The --size flag, which gives sizes to the axes that a model leaves free."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from gpuact._core.errors import ParameterError

if TYPE_CHECKING:
    from gpuact._core.view import Shape
    from gpuact._onnx.ports import Port


# Some exporters give one of these names to every free axis, so equal names do not mean equal sizes.
_ANONYMOUS = ("?", "-1", "None")


def is_named(axis: object) -> TypeGuard[str]:
    """Whether `axis` is a free axis that has the same size as every other axis of its name."""
    return isinstance(axis, str) and axis not in _ANONYMOUS


def add_size_argument(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        type=_named_sizes,
        metavar="NAME=N[,N...]",
        help="the size of a named axis, or the shape of an input; with no NAME=, the size of "
        f"images, as in 224 or 640x480 (default: {default})",
    )


def _named_sizes(text: str) -> tuple[str, Shape]:
    """Parses one --size into a name and sizes. For a bare 224 or 640x480, the name is empty."""
    name, _, sizes = text.rpartition("=")
    is_shape = name and re.fullmatch(r"([0-9]{1,18}([,x][0-9]{1,18})*)?", sizes)
    if not (is_shape or re.fullmatch(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8})?", text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not like batch=8, input=1,3,224,224 or, for images, 640x480"
        )
    return name, tuple(map(int, re.findall("[0-9]+", sizes)))


def checked_sizes(ports: Sequence[Port], given: Iterable[tuple[str, Shape]]) -> dict[str, Shape]:
    """The values of --size by name. Each must be an input's shape, or a free axis's size."""
    sizes = {name: shape for name, shape in given if name}
    inputs = {port.name: port for port in ports}
    axes = {size for port in ports for size in port.shape or () if isinstance(size, str)}
    for name, shape in sizes.items():
        if name in axes and len(shape) == 1:
            continue
        if name not in inputs:
            raise ParameterError(
                f"--size {name!r} is neither the shape of an input nor one size for a free axis. "
                f"The inputs are {list(inputs)}, and the free axes are {sorted(axes)}."
            )
        if mismatch := shape_mismatch(inputs[name], shape):
            raise ParameterError(f"--size gives {shape}, but {mismatch}.")
    return sizes


def shape_mismatch(port: Port, shape: Shape) -> str:
    """Why `port` cannot have this shape, or "" if it can."""
    if port.shape is None:
        return ""
    if len(shape) != len(port.shape):
        return f"input {port.name!r} must have rank {len(port.shape)}, as in {port.shape}"
    fits = all(size == own for size, own in zip(shape, port.shape) if isinstance(own, int))
    return "" if fits else f"input {port.name!r} must have shape {port.shape}"


def sizes_of_axes(ports: Sequence[Port], feeds: Mapping[str, Any]) -> dict[str, Shape]:
    """The size that `feeds` give to each named axis."""
    return {
        axis: (size,)
        for port in ports
        for axis, size in zip(port.shape or (), getattr(feeds.get(port.name), "shape", ()))
        if is_named(axis)
    }


def shape_for(port: Port, sizes: Mapping[str, Shape]) -> Shape:
    """The shape to make up for an input with no file. A free axis that `sizes` lacks is 1."""
    from gpuact._onnx.tensors import checked_shape

    if port.shape is None and port.name not in sizes:
        raise ParameterError(
            f"the model does not say how many axes input {port.name!r} has. Give its shape, as in "
            f"--size {port.name}=1,3,224,224 (--size {port.name}= for a scalar), or give it a file."
        )
    free = (x if isinstance(x, int) else sizes.get(x or "", (1,))[0] for x in port.shape or ())
    return checked_shape(sizes.get(port.name, free))
