"""The `gpuact` command."""

import argparse
import sys
from collections.abc import Sequence

from gpuact import GpuactError, __version__
from gpuact._cli import check, devices

# Each adds its own subparser, with a `run(args) -> int` among its defaults.
_COMMANDS = (devices, check)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpuact", description="Portable GPU inference.")
    parser.add_argument("--version", action="version", version=f"gpuact {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    for command in _COMMANDS:
        command.register(commands)
    args = parser.parse_args(argv)
    try:
        status: int = args.run(args)
    except (GpuactError, OSError) as error:
        print(f"gpuact: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


if __name__ == "__main__":
    sys.exit(main())
