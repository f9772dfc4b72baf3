"""`gpuact devices`: lists the adapters."""

from __future__ import annotations

import argparse

import gpuact as ga


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "devices",
        help="list the adapters",
        description="List the adapters, best first. A star marks the one in use.",
        epilog="example: GPUACT_ADAPTER=vulkan gpuact devices",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    chosen = ga.default_device()
    for index, device in enumerate(ga.devices()):
        print(f"{'*' if device is chosen else ' '} {index}  {device}")
    return 0
