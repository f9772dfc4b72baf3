"""`gpuact wgsl`: prints activations as WGSL functions, for use in other shaders."""

from __future__ import annotations

import argparse

from gpuact._cli import steps
from gpuact._core.errors import ParameterError

_EXAMPLES = f"""examples:
  gpuact wgsl gelu > gelu.wgsl              defines fn ga_gelu(x: f32) -> f32
  gpuact wgsl leaky_relu:0.2 --name leaky   defines fn leaky(x: f32) -> f32
  gpuact wgsl mish tanh                     defines ga_mish and ga_tanh

{steps.SYNTAX}"""


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "wgsl",
        help="print activations as WGSL functions",
        description="Print self-contained WGSL, to paste into your own shader.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="+", metavar="step", help="an activation and its parameters")
    parser.add_argument(
        "--name",
        action="append",
        default=[],
        help="the function's name, once for each step (default: as in ga_gelu)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    acts = [act for text in args.steps for act in steps.parse_chain(text)]
    names = args.name or [f"ga_{act.name}" for act in acts]
    if len(names) != len(acts) or len(set(names)) != len(acts):
        raise ParameterError(
            f"Each of the {len(acts)} function(s) needs a name of its own. Give --name for each."
        )
    try:
        print("\n\n".join(act.wgsl(name).strip() for act, name in zip(acts, names)))
    except ParameterError as error:
        raise ParameterError(f"--name: {str(error).removeprefix('wgsl: ')}") from None
    return 0
