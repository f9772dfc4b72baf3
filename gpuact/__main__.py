"""The `gpuact` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from gpuact import GpuactError, __version__
from gpuact._cli import apply, bench, chat, check, devices, explain, report, run, tune, wgsl

# Each adds its own subparser, with a `run(args) -> int` among its defaults.
_COMMANDS = (devices, apply, run, chat, explain, check, bench, tune, report, wgsl)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain(f"{message}. See `{self.prog} --help`.")
        self.exit(2)


def _complain(problem: object) -> None:
    # A message may quote a model's files, which are a stranger's.
    print(f"gpuact: {chat.printable(' '.join(str(problem).split()))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="gpuact",
        description="Portable GPU inference. GPUACT_ADAPTER picks the adapter, and "
        "GPUACT_KERNELS=gpu or software picks the kernel family.",
        epilog="example: gpuact apply relu6,tanh in.npy -o out.npy",
    )
    parser.add_argument("--version", action="version", version=f"gpuact {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    for command in _COMMANDS:
        command.register(commands)
    args = parser.parse_args(argv)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}." if error.filename else error)
        return 1
    except (GpuactError, MemoryError) as error:
        _complain(str(error) or "Out of memory.")
        return 1
    except KeyboardInterrupt:
        return 130
    return status


if __name__ == "__main__":
    sys.exit(main())
