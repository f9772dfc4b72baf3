"""`gpuact check`: tests the accuracy guarantee on the user's own adapter."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gpuact as ga
from gpuact._check import exhaustive, report
from gpuact._check.cases import Case, cases_to_check, one_case_per_shader
from gpuact._check.function_sweep import sweep_function
from gpuact._check.functions import FunctionCase
from gpuact._check.guarantee import Worst
from gpuact._check.inputs import float32_samples
from gpuact._check.sweep import sweep
from gpuact._cli.progress import with_progress_bar

SAMPLES = 1 << 21
FUNCTION_SAMPLES = 1 << 18

_EXAMPLES = """examples:
  gpuact check                          every function, in about a minute
  gpuact check --json > report.json
  gpuact check --exhaustive sin gelu    all 2^32 float32 inputs

The exit status is 1 if the guarantee fails. GPUACT_ADAPTER picks the adapter."""


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "check",
        help="measure each elementwise function's error on this adapter",
        description="Compare each function's values, derivatives and special values with float64.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="the functions to check (default: all)")
    parser.add_argument(
        "--exhaustive",
        action="store_true",
        help="try all 2^32 inputs of each function of one operand, at its default parameters",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    activations, functions = cases_to_check(args.names)
    device = ga.default_device()

    def show(text: str) -> None:
        if not args.json:
            print(text, flush=True)

    show(f"Checking against float64 on {report.describe(device)}\n")
    everywhere = _sweep_every_input(activations, functions) if args.exhaustive else {}

    show(report.HEADER)
    x = float32_samples(SAMPLES)
    results = []
    cases: list[Case | FunctionCase] = [*activations, *functions]
    for case in cases:
        result = (
            sweep(case, x) if isinstance(case, Case) else sweep_function(case, FUNCTION_SAMPLES)
        )
        if case in everywhere:
            inputs = len(exhaustive.BLOCKS) * exhaustive.BLOCK_SIZE
            result = replace(result, inputs=inputs, float32=everywhere[case].merged(result.float32))
        results.append(result)
        show(report.row(result))

    print(report.as_json(device, results) if args.json else f"\n{report.summary(results)}")
    return 0 if all(result.passed for result in results) else 1


def _sweep_every_input(
    activations: Sequence[Case], functions: Sequence[FunctionCase]
) -> dict[Case | FunctionCase, Worst]:
    acts: dict[Case | FunctionCase, Any] = {
        case: ga.activation(case.name, **case.params) for case in one_case_per_shader(activations)
    }
    acts |= {case: getattr(ga, case.name) for case in functions if case.arity == 1}
    if not acts:
        return {}
    blocks = with_progress_bar(exhaustive.BLOCKS, len(exhaustive.BLOCKS), in_logs=True)
    return exhaustive.sweep_blocks(acts, blocks)
