"""`gpuact apply`: runs a chain of activations over an array in a file of any size."""

from __future__ import annotations

import argparse
import os
import textwrap
from contextlib import closing

import numpy as np

from gpuact._cli import files, outputs, steps
from gpuact._cli.arguments import whole_number
from gpuact._cli.axes import fit_chain
from gpuact._cli.progress import with_progress_bar
from gpuact._cli.streaming import plan_stages, run_stages
from gpuact._core.errors import ParameterError
from gpuact._core.files import is_stream

# The most values that are read, and sent to the device, at a time.
PIECE_SIZE = 1 << 22

_EXAMPLES = f"""examples:
  gpuact apply relu6,tanh in.npy -o out.npy
  gpuact apply softmax logits.npy -o probabilities.npy
  gpuact apply gelu,log_softmax:axis=0 in.npy -o out.npz
  gpuact apply leaky_relu:0.2,clip:max=3 pixels.npy --dtype float32 -o out.npy

{steps.SYNTAX}

along an axis:
  softmax, log_softmax, glu, geglu, swiglu, prelu:SLOPE, prelu:SLOPES.npy

elementwise:
{textwrap.indent(textwrap.fill(steps.list_of_activations(), 96), "  ")}"""


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "apply",
        help="apply a chain of activations to a .npy file",
        description="Apply a chain of activations to an array. The file may be larger than memory.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("chain", help="the steps, with commas between them")
    parser.add_argument("input", help="a .npy file, or a .npz file with one array")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="the .npy or .npz file to write; it is replaced whole, or not at all",
    )
    parser.add_argument(
        "--axis",
        type=whole_number,
        metavar="N",
        help="the axis for steps such as softmax, unless they name their own (default: the last)",
    )
    parser.add_argument(
        "--dtype",
        choices=["float32", "float16"],
        help="convert the input to this type (default: float16 stays, other floats become float32)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    typed = steps.parse_any_chain(args.chain)
    if args.axis is not None and not any(isinstance(step, steps.AxisStep) for step in typed):
        raise ParameterError("No step of this chain works along an axis. Leave out --axis.")
    outputs.check_output("-o", args.output, outputs.ARRAY_FORMATS)
    # The input closes first, because Windows cannot replace a file that is open.
    with files.replacing(args.output) as output, files.reading_array(args.input) as source:
        header = source.header
        if header.dtype.kind != "f" and not args.dtype:
            raise files.FileError(
                f"{args.input} holds {header.dtype}, and activations take floats. "
                "Add --dtype float32 to convert it."
            )
        dtype = np.dtype(args.dtype or ("float16" if header.dtype.itemsize == 2 else "float32"))
        chain, shape = fit_chain(typed, header, args.axis)
        # The output keeps the input's C or Fortran order, so nothing has to be transposed.
        result = header._replace(shape=shape, dtype=dtype)
        with outputs.writing_array(output, result, outputs.is_archive(args.output)) as target:
            stages = plan_stages(chain, source, target, PIECE_SIZE)
            work = run_stages(stages, source, target, _scratch_folder(args.output))
            pieces = sum(stage.pieces for stage in stages)
            with closing(work), closing(with_progress_bar(work, pieces)) as progress:
                for _ in progress:
                    pass
    return 0


def _scratch_folder(output: str) -> str | None:
    """Returns the folder for temporary files, or None for the system's temporary folder.

    The system's folder may be small or kept in memory, so the output's folder is used, unless the
    output is a pipe or a device.
    """
    return None if is_stream(output) else os.path.dirname(os.path.realpath(output))
