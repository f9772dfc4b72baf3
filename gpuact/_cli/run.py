"""`gpuact run`: runs an ONNX model on images or on arrays in files."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpuact as ga
from gpuact._cli.arguments import number, positive_count
from gpuact._cli.classes import rows_of_scores, top_classes
from gpuact._cli.feeds import Inputs, add_model_arguments, load_inputs, require_every_input
from gpuact._cli.files import FileError
from gpuact._cli.image_options import ImageOptions, add_image_arguments
from gpuact._cli.labels import read_labels
from gpuact._cli.outputs import ARRAY_FORMATS, check_output, is_archive, save_arrays, storable
from gpuact._cli.sizes import add_size_argument, checked_sizes
from gpuact._cli.terminal import say
from gpuact._core.errors import DeviceError, GpuactError, ParameterError

if TYPE_CHECKING:
    from gpuact._core.dtypes import Array
    from gpuact._onnx.ports import Port

_EXAMPLES = """examples:
  gpuact run resnet18.onnx cat.png --normalize imagenet --labels labels.txt
  gpuact run resnet18.onnx cat.png --normalize imagenet --profile trace.json
  gpuact run minilm.onnx tokens.npz -o outputs.npz
  gpuact run model.onnx x=a.npy mask=b.npy --compare"""

_WARM_UPS = 2
_DEFAULT_TOP = 5


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "run",
        help="run an ONNX model on images or arrays",
        description="Run an ONNX model on images, .npy or .npz files, and summarize its outputs.\n"
        "If an image gives one row of scores, print the top classes.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_model_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="an .npy file for one output, or an .npz for all")
    add(
        "--top",
        type=positive_count,
        metavar="K",
        help=f"print the K top classes, even if the inputs are arrays (default: {_DEFAULT_TOP})",
    )
    add("--labels", metavar="FILE", help="the classes' names: one on each line, or JSON")
    add(
        "--compare",
        action="store_true",
        help="name the first node whose result differs from a CPU reference, and exit with 1 if "
        "there is one",
    )
    add(
        "--tolerance",
        type=number(float, "a finite number, 0 or more", lambda value: 0 <= value < math.inf),
        help="the difference that --compare allows, as a fraction of a result's largest value "
        "(default: 1e-4, or 1e-2 for float16)",
    )
    add(
        "--profile",
        nargs="?",
        const="",
        type=_trace_path,
        metavar="TRACE.json",
        help="print each kernel's time and ONNX nodes; with a file, also write a Chrome trace",
    )
    add_size_argument(parser, "an image's own size")
    add_image_arguments(parser)
    parser.set_defaults(run=run)


def _trace_path(text: str) -> str:
    # `--profile input.npy` must not overwrite the input.
    if text and not text.lower().endswith(".json"):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no .json file for the trace. If it is an input, put it before --profile"
        )
    return text


def run(args: argparse.Namespace) -> int:
    _check_paths(args)
    labels = None if args.labels is None else read_labels(args.labels)
    if args.profile is not None:
        _require_timestamps(ga.default_device())
    session = ga.onnx.InferenceSession(args.model)
    ports, names = session._model.inputs, [output.name for output in session.get_outputs()]
    if args.output is not None and not is_archive(args.output) and len(names) > 1:
        raise FileError(f"the model has {len(names)} outputs. Give -o an .npz file to hold them.")
    if labels is not None:
        _check_label_count(session._model.outputs, len(labels))
    inputs = load_inputs(
        session, args.inputs, checked_sizes(ports, args.size), ImageOptions.of(args)
    )
    require_every_input(ports, inputs.feeds)
    if args.size and not inputs.photos:
        raise ParameterError("--size sets the size of images, and no input is one. Leave it out.")
    for note in inputs.notes:
        say(note)
    results = _run(session, inputs)
    arrays = _as_arrays(dict(zip(names, results)))
    if args.output is not None:
        save_arrays(args.output, arrays)
    for name, array in arrays.items():
        say(f"{_shown(name)}: {_summary(array)}")
    if inputs.photos or args.top or labels is not None:
        _print_classes(arrays, inputs, args.top, labels)
    if args.profile is not None:
        _profile(session, inputs.feeds, args.profile)
    if args.compare:
        from gpuact._onnx.compare import compare

        agrees, summary = compare(Path(args.model), inputs.feeds, results, args.tolerance)
        say(summary)
        return 0 if agrees else 1
    return 0


def _check_paths(args: argparse.Namespace) -> None:
    if args.output is not None:
        check_output("-o", args.output, ARRAY_FORMATS)
    if args.profile:
        check_output("--profile", args.profile, [".json"])
        for flag, other in (("-o", args.output), ("--labels", args.labels)):
            if other and os.path.realpath(other) == os.path.realpath(args.profile):
                raise FileError(f"--profile and {flag} name the same file. Give the trace its own.")


def _require_timestamps(device: ga.Device) -> None:
    if "timestamp-query" not in device.wgpu.features:
        raise DeviceError(
            f"{device} has no timestamp queries, which --profile needs. "
            "Set GPUACT_ADAPTER to another adapter from `gpuact devices`."
        )


def _run(session: ga.onnx.InferenceSession, inputs: Inputs) -> list[Any]:
    """Runs the model. If that fails on an image input with a free size, suggests --size."""
    try:
        return session.run(None, inputs.feeds)
    except GpuactError as error:
        for port in session._model.inputs:
            is_free = port.shape is None or not all(isinstance(x, int) for x in port.shape[1:])
            if port.name in inputs.photos and is_free and not isinstance(error, DeviceError):
                shape = ",".join(map(str, inputs.feeds[port.name].shape))
                raise type(error)(
                    f"{error} The model leaves the image's size open, and this run had "
                    f"--size {port.name}={shape}. Give the size that the model was made for."
                ) from None
        raise


def _print_classes(
    arrays: Mapping[str, Array], inputs: Inputs, top: int | None, labels: Sequence[str] | None
) -> None:
    photos: list[str] = []
    batch = None
    if inputs.photos:
        name, photos = next(iter(inputs.photos.items()))
        batch = inputs.batches[name]
    found = {name: rows_of_scores(array, batch) for name, array in arrays.items()}
    scores = {name: rows for name, rows in found.items() if rows is not None}
    if not scores and (top or labels is not None):
        flag = "--top" if top else "--labels"
        raise ParameterError(f"{flag} needs an output that is a row of scores, and none is.")
    if labels is not None:
        counts = [rows.shape[1] for rows in scores.values()]
        scores = {name: rows for name, rows in scores.items() if rows.shape[1] == len(labels)}
        if not scores:
            raise _wrong_labels(len(labels), counts)
    for name, rows in scores.items():
        subjects = photos or [f"row {position}" for position in range(len(rows))]
        for subject, row in zip(subjects, rows):
            about = subject if len(arrays) == 1 else f"{subject} in {_shown(name)}"
            say("\n".join(top_classes(row, about, top or _DEFAULT_TOP, labels or ())))


def _check_label_count(outputs: Sequence[Port], labels: int) -> None:
    """Checks the labels before the model runs, if each output is a row of a declared length."""
    counts = []
    for port in outputs:
        sizes = [size for size in (port.shape or [])[1:] if size != 1]
        if len(sizes) != 1 or not isinstance(sizes[0], int):
            return
        counts.append(sizes[0])
    if labels not in counts:
        raise _wrong_labels(labels, counts)


def _wrong_labels(labels: int, counts: Sequence[int]) -> FileError:
    classes = " or ".join(f"{count:,}" for count in dict.fromkeys(counts))
    return FileError(
        f"--labels has {labels:,} names, and the model scores {classes} classes. "
        "Give one name for each class, with no title or header."
    )


def _profile(session: ga.onnx.InferenceSession, feeds: Mapping[str, Any], trace: str) -> None:
    # Warm up first. Until the host has memory to reuse, a readback's time is mostly page faults.
    for _ in range(_WARM_UPS):
        session.run(None, feeds)
    with ga.profile() as profile:
        session.run(None, feeds)
    say(str(profile))
    if trace:
        profile.save(trace)


def _as_arrays(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """A sequence `y` becomes `y.0`, `y.1` and so on. An optional with no element is left out."""
    arrays: dict[str, Array] = {}
    for name, x in outputs.items():
        if isinstance(x, list):
            # Another output may already be named `y.0`, so add dots until the names are free.
            while any(f"{name}.{position}" in outputs for position in range(len(x))):
                name += "."
            arrays |= {f"{name}.{position}": each for position, each in enumerate(x)}
        elif x is not None:
            arrays[name] = x
    return arrays


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _summary(array: Array) -> str:
    text, values = f"{array.dtype} {array.shape}", storable(array)
    form = ".6g" if values.dtype.kind == "f" else "d"
    return f"{text}, from {values.min():{form}} to {values.max():{form}}" if array.size else text
