"""`gpuact apply`: a chain of activations over a .npy file of any size."""

from __future__ import annotations

import argparse
from contextlib import closing
from functools import reduce

import numpy as np

import gpuact as ga
from gpuact._cli import files, steps
from gpuact._cli.progress import with_progress_bar

PIECE_SIZE = 1 << 22

_EXAMPLES = f"""examples:
  gpuact apply relu6,tanh in.npy -o out.npy
  gpuact apply leaky_relu:0.2,clip:max=3 pixels.npy --dtype float32 -o out.npy

{steps.SYNTAX}"""


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "apply",
        help="apply a chain of activations to a .npy file",
        description="Apply activations, fused into one kernel. The file may be larger than memory.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("chain", help="the steps, with commas between them")
    parser.add_argument("input", help="a .npy file")
    parser.add_argument("-o", "--output", required=True, help="replaced whole, or not at all")
    parser.add_argument(
        "--dtype",
        choices=["float32", "float16"],
        help="convert to this first (default: float16 for float16, float32 for other floats)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    chain = steps.parse_chain(args.chain)
    fused = ga.compile(lambda x: reduce(lambda value, step: step(value), chain, x))
    with files.replacing(args.output) as output, open(args.input, "rb") as source:
        header = files.read_header(source, args.input)
        if header.dtype.kind != "f" and not args.dtype:
            raise files.FileError(
                f"{args.input} holds {header.dtype}, and activations take floats. "
                "Add --dtype float32 to convert it."
            )
        dtype = np.dtype(args.dtype or ("float16" if header.dtype.itemsize == 2 else "float32"))
        # Activations ignore position, so the output keeps the input's order and both can stream.
        files.write_header(output, header._replace(dtype=dtype))
        pieces = files.read_pieces(source, header, args.input, PIECE_SIZE)
        with closing(with_progress_bar(pieces, -(-header.size // PIECE_SIZE))) as shown:
            for piece in shown:
                output.write(fused(ga.tensor(piece, dtype)).numpy().data)
    return 0
