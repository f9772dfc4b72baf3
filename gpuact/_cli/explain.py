"""`gpuact explain`: the plan of an ONNX model."""

from __future__ import annotations

import argparse
import re
from typing import Any

import numpy as np

import gpuact as ga
from gpuact._cli.feeds import add_model_arguments, load_feeds
from gpuact._core.errors import ParameterError

_EXAMPLES = """examples:
  gpuact explain resnet18.onnx
  gpuact explain minilm.onnx --size sequence_length=128
  gpuact explain model.onnx --size input=1,3,224,224 --wgsl
  gpuact explain model.onnx inputs.npz"""


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "explain",
        help="print the plan of an ONNX model",
        description="Print each kernel that a model runs. An input with no file is all zeros.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_model_arguments(parser)
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        type=_named_sizes,
        metavar="NAME=N[,N...]",
        help="the size of a named axis, or the shape of an input (default: 1 for each free axis)",
    )
    parser.add_argument("--wgsl", action="store_true", help="also print the shaders")
    parser.set_defaults(run=run)


def _named_sizes(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(r"[0-9]{1,18}([,x][0-9]{1,18})*", sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch=8 or input=1,3,224,224")
    return name, tuple(map(int, re.split("[,x]", sizes)))


def _form(feed: Any) -> str:
    if isinstance(feed, list):
        return f"[{', '.join(map(_form, feed))}]"
    return f"{feed.dtype} {feed.shape}"


def run(args: argparse.Namespace) -> int:
    session = ga.onnx.InferenceSession(args.model)
    from gpuact._onnx.tensors import checked_shape

    ports, sizes = session._model.inputs, dict(args.size)
    axes = {size for port in ports for size in port.shape or () if isinstance(size, str)}
    for name, given in sizes.items():
        if not (name in axes and len(given) == 1) and all(port.name != name for port in ports):
            raise ParameterError(
                f"--size {name!r} is neither the shape of an input, {[x.name for x in ports]}, "
                f"nor the one size of an axis, {sorted(axes)}."
            )
    feeds = load_feeds(session, args.inputs)
    filled = [port.name for port in ports if port.name not in feeds]
    for name, dtype, declared, is_sequence, _ in ports:
        if name not in feeds:
            free = (x if isinstance(x, int) else sizes.get(x, (1,))[0] for x in declared or ())
            shape = checked_shape(sizes.get(name, free))
            zeros = np.broadcast_to(np.zeros((), dtype), shape)
            feeds[name] = [zeros] if is_sequence else zeros
    shown = ", ".join(f"{name!r} {_form(x)}" for name, x in feeds.items())
    try:
        plan = session.explain(feeds)
    except ga.GpuactError as error:
        raise type(error)(f"with {shown} (see --size): {error}") from None
    print(f"Inputs: {shown}\n{plan}")
    if filled and any(step.op in ("If", "Loop") for step in session._model.graph.steps):
        print(f"Only what runs is shown, and {filled} are zeros here. Give files for other paths.")
    if args.wgsl:
        print(plan.wgsl())
    return 0
