"""`gpuact explain`: prints the kernels that an ONNX model runs, and the nodes in each."""

from __future__ import annotations

import argparse

import numpy as np

import gpuact as ga
from gpuact._cli.feeds import add_model_arguments, describe_feeds, load_inputs
from gpuact._cli.image_options import ImageOptions, add_image_arguments
from gpuact._cli.sizes import add_size_argument, checked_sizes, shape_for, sizes_of_axes
from gpuact._cli.terminal import say

_EXAMPLES = """examples:
  gpuact explain resnet18.onnx
  gpuact explain minilm.onnx --size sequence_length=128
  gpuact explain model.onnx --size input=1,3,224,224 --wgsl
  gpuact explain model.onnx inputs.npz"""


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "explain",
        help="print the kernels that an ONNX model runs",
        description="Print each kernel that a model runs, with the nodes that it computes.\n"
        "An input with no file is filled with zeros.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_model_arguments(parser)
    add_size_argument(parser, "1 for each free axis")
    parser.add_argument("--wgsl", action="store_true", help="also print the shaders")
    add_image_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    session = ga.onnx.InferenceSession(args.model)
    ports = session._model.inputs
    sizes = checked_sizes(ports, args.size)
    inputs = load_inputs(session, args.inputs, sizes, ImageOptions.of(args))
    feeds, filled = inputs.feeds, []
    sizes = sizes_of_axes(ports, feeds) | sizes
    for port in ports:
        if port.name not in feeds:
            zeros = np.broadcast_to(np.zeros((), port.dtype), shape_for(port, sizes))
            feeds[port.name] = [zeros] if port.is_sequence else zeros
            filled.append(port.name)
    shown = describe_feeds(feeds)
    try:
        plan = session.explain(feeds)
    except ga.GpuactError as error:
        raise type(error)(f"with {shown} (see --size): {error}") from None
    say("\n".join([*inputs.notes, f"Inputs: {shown}", str(plan)]))
    if filled and any(step.op in ("If", "Loop") for step in session._model.graph.steps):
        say(
            f"The model has branches or loops, and this shows only what runs when {filled} are "
            "zeros. Give input files to see the other paths."
        )
    if args.wgsl:
        print(plan.wgsl())
    return 0
