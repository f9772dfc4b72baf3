"""`gpuact tune`: finds the fastest variant of each of a model's kernels, on this adapter.

A *variant* is one way to generate a kernel, such as a tile size. A *winner* is a variant that has
clearly beaten the default, and is stored for later processes to use.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import gpuact as ga
from gpuact._cli.arguments import whole_number
from gpuact._cli.feeds import add_model_arguments
from gpuact._cli.image_options import ImageOptions, add_image_arguments
from gpuact._cli.progress import with_progress_bar
from gpuact._cli.sizes import add_size_argument
from gpuact._cli.terminal import say, tell
from gpuact._cli.workloads import DEFAULT_MAX_LENGTH, Task, Workload, load_workload
from gpuact._core.errors import GpuactError, ParameterError
from gpuact._core.interrupts import remembering_interrupts
from gpuact._engine import winners
from gpuact._engine.plan import Choose, choose_default
from gpuact._engine.program import Program
from gpuact._engine.race import Outcome, Schedule, in_turns, is_clearly_less
from gpuact._engine.replay import recording
from gpuact._runtime.stopwatch import Stopwatch

_EXAMPLES = """examples:
  gpuact tune resnet18.onnx
  gpuact tune minilm.onnx --size sequence_length=128
  gpuact tune model.onnx inputs.npz
  gpuact tune export/ --max-length 512
  gpuact tune --reset

The results are kept in GPUACT_CACHE_DIR, or in the platform's cache folder if that is not set."""

# For one timing of the whole model, it is run repeatedly for at least this long.
_LEAST_SECONDS = 0.1
_LABEL_WIDTH = 26
_ROW = f"{{:{_LABEL_WIDTH}}} {{:16}} {{:>10}} {{:>10}}  {{}}"


class _Reset(argparse.Action):
    """Handles --reset while parsing, as --version is handled, so that it needs no model."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        try:
            print(f"Removed {winners.remove_all():,} winners from {winners.root()}.")
        except OSError as error:
            parser.exit(1, f"gpuact: Cannot remove {error.filename}: {error.strerror}.\n")
        parser.exit()


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "tune",
        help="find the fastest kernels for a model on this adapter",
        description="Time each variant of a model's kernels, such as each tile size, and keep the\n"
        "variants that clearly beat the default. Later processes use them automatically.\n"
        "An input with no file gets made-up values.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_model_arguments(parser, "an .onnx file, or a language model as `gpuact chat` takes it")
    add_size_argument(parser, "1 for the batch")
    parser.add_argument(
        "--max-length",
        type=whole_number,
        metavar="N",
        help=f"a language model's longest context (default: {DEFAULT_MAX_LENGTH})",
    )
    parser.add_argument("--reset", action=_Reset, nargs=0, help="undo all tuning, and exit")
    add_image_arguments(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.max_length is not None and args.max_length < 1:
        raise ParameterError(f"--max-length is {args.max_length}. Make it 1 or more.")
    device = ga.default_device()
    store = winners.Winners(device)
    try:
        store.check_writable()
    except OSError as error:
        raise _cannot_store(error) from None
    workload = load_workload(
        args.model, args.inputs, args.size, args.max_length, tell, ImageOptions.of(args)
    )
    say(f"Tuning for {device}\n{workload.description}")
    with remembering_interrupts():
        _tune(device, workload, store)
    return 0


def _tune(device: ga.Device, workload: Workload, store: winners.Winners) -> None:
    with recording(device) as calls:
        workload.exercise()
    schedule = Schedule(device, calls.values())
    outcomes: list[Outcome] = []
    try:
        racing = schedule.outcomes(Stopwatch(device))
        with closing(with_progress_bar(racing, len(schedule), in_logs=True)) as progress:
            for outcome in progress:
                _store(store, outcome.key, outcome)
                outcomes.append(outcome)
        won = [outcome for outcome in outcomes if outcome.winner]
        say(_table(outcomes))
        if not won:
            say("The defaults stay, so there is no gain.")
            return
        slower = [_compare(device, task, store.choose) for task in workload.tasks]
    except KeyboardInterrupt:
        kept = sum(outcome.winner is not None for outcome in outcomes)
        tell(f"Stopped after {len(outcomes)} of {len(schedule)} kernels. Winners kept: {kept}.")
        raise
    if all(slower):
        for outcome in won:
            _store(store, outcome.key, None)
        say("The whole model is slower with these winners, so they are not kept.")
    else:
        say(f"The winners are in {store.folder}.\n`gpuact tune --reset` undoes all tuning.")


def _store(store: winners.Winners, key: str, outcome: Outcome | None) -> None:
    try:
        store.store(key, outcome.winner.variant if outcome and outcome.winner else None)
    except OSError as error:
        raise _cannot_store(error) from None


def _cannot_store(error: OSError) -> GpuactError:
    return GpuactError(
        f"Cannot store the results of tuning in {winners.root()}: {error.strerror}. "
        "Set GPUACT_CACHE_DIR to a folder that has room and that you can write to."
    )


def _table(outcomes: Sequence[Outcome]) -> str:
    rows = []
    for _, group, (default, *_), winner in outcomes:
        if winner:
            label = group.label
            if len(label) > _LABEL_WIDTH:
                label = f"{label[: _LABEL_WIDTH - 3]}..."
            shape = "x".join(map(str, group.stored[-1].shape))
            times = (f"{x.seconds * 1e3:.3f}" for x in (default, winner))
            rows.append(_ROW.format(label, shape, *times, winner.variant))
    header = "\n" + _ROW.format("kernel", "result", "default ms", "winner ms", "winner")
    faults = [
        f"Left out: {entrant.variant} for {outcome.group.label}. {' '.join(entrant.fault.split())}"
        for outcome in outcomes
        for entrant in outcome.entrants
        if entrant.fault
    ]
    if faults:
        faults.append("A variant that fails is a bug in gpuact or the driver. See `gpuact report`.")
    count = f"\nA variant clearly beats the default in {len(rows)} of {len(outcomes)} kernels."
    return "\n".join([*([header, *rows] if rows else []), *faults, count])


def _compare(device: ga.Device, task: Task, tuned: Choose) -> bool:
    """Times the task untuned and tuned, and returns whether the tuned one is clearly slower."""
    task.run()
    with recording(device) as calls:
        task.run()
    programs = list(calls)
    timers = [partial(_seconds, device, programs, task, x) for x in (choose_default, tuned)]
    for timer in timers:
        # The first run of a kernel may compile it.
        timer()
    before, after = in_turns(*timers)
    old, new = statistics.median(before), statistics.median(after)
    is_slower = is_clearly_less(before, after)
    doubt = "" if is_slower or is_clearly_less(after, before) else ", which may be noise"
    say(
        f"{task.name}: {_milliseconds(old)} untuned, {_milliseconds(new)} tuned, "
        f"{old / new:.2f} times as fast{doubt}."
    )
    return is_slower


def _seconds(device: ga.Device, programs: Sequence[Program], task: Task, choose: Choose) -> float:
    for program in programs:
        program.choose_again(device, choose)
    start, runs = time.perf_counter(), 0
    while (taken := time.perf_counter() - start) < _LEAST_SECONDS or not runs:
        task.run()
        runs += 1
    return taken / (runs * task.times)


def _milliseconds(seconds: float) -> str:
    digits = max(2 - math.floor(math.log10(seconds * 1e3)), 0)
    return f"{seconds * 1e3:,.{digits}f} ms"
