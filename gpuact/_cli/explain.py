"""`gpuact explain`: the plan of an ONNX model."""

from __future__ import annotations

import argparse

import numpy as np

import gpuact as ga
from gpuact._cli.feeds import (
    add_model_arguments,
    add_size_argument,
    checked_sizes,
    describe_feeds,
    load_feeds,
    shape_for,
)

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
    add_size_argument(parser, "1 for each free axis")
    parser.add_argument("--wgsl", action="store_true", help="also print the shaders")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    session = ga.onnx.InferenceSession(args.model)
    sizes = checked_sizes(session, args.size)
    feeds = load_feeds(session, args.inputs)
    filled = []
    for port in session._model.inputs:
        if port.name not in feeds:
            zeros = np.broadcast_to(np.zeros((), port.dtype), shape_for(port, sizes))
            feeds[port.name] = [zeros] if port.is_sequence else zeros
            filled.append(port.name)
    shown = describe_feeds(feeds)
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
