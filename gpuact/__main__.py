"""The `gpuact` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from gpuact import GpuactError, __version__
from gpuact._cli import apply, bench, chat, check, devices, explain, report, run, tune, wgsl
from gpuact._cli.messages import complain, plain_warnings

# Each module's `register` adds a subparser, and sets `args.run` to the function that runs it.
_COMMANDS = (devices, apply, run, chat, explain, check, bench, tune, report, wgsl)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message}. See `{self.prog} --help`.")
        self.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="gpuact",
        description="Portable GPU inference. GPUACT_ADAPTER picks the adapter, and "
        "GPUACT_KERNELS=gpu or software picks the kernel family.",
        epilog="example: gpuact run model.onnx cat.png --normalize imagenet",
    )
    parser.add_argument("--version", action="version", version=f"gpuact {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    for command in _COMMANDS:
        command.register(commands)
    args, extras = parser.parse_known_args(argv)
    if hasattr(args, "inputs") and not any(word.startswith("-") for word in extras):
        # argparse does not match input files that follow a flag, as in `run m.onnx -o y.npy x.npy`.
        args.inputs = [*args.inputs, *extras]
    elif extras:
        commands.choices[args.command].error(f"unrecognized arguments: {' '.join(extras)}")
    try:
        with plain_warnings():
            status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has closed the pipe, as `head` does. Discard the rest of the output, or Python
        # would report the same error when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else error)
        return 1
    except (GpuactError, MemoryError) as error:
        complain(error if str(error) else "Out of memory.")
        return 1
    except KeyboardInterrupt:
        return 130
    return status


if __name__ == "__main__":
    sys.exit(main())
