"""`gpuact run`: an ONNX model on arrays in files."""

from __future__ import annotations

import argparse
import json
import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import gpuact as ga
from gpuact._cli.feeds import add_model_arguments, load_feeds
from gpuact._cli.files import FileError, replacing
from gpuact._runtime.profiler import profiling

if TYPE_CHECKING:
    from gpuact._core.dtypes import Array

_EXAMPLES = """examples:
  gpuact run resnet18.onnx image.npy -o logits.npy
  gpuact run minilm.onnx tokens.npz -o outputs.npz
  gpuact run model.onnx x=a.npy mask=b.npy --compare
  gpuact run resnet18.onnx image.npy --profile trace.json"""

_WARM_UPS = 2
# An archive's members are paths to whoever unpacks it.
_PLAIN_NAME = re.compile(r"\w[\w.:-]{0,200}", re.ASCII)


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "run",
        help="run an ONNX model",
        description="Run an ONNX model on .npy or .npz files, and summarize its outputs.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", help="an .npy file for one output, or an .npz for all")
    parser.add_argument(
        "--compare",
        action="store_true",
        help="name the first node whose result leaves a CPU reference, and exit with 1 if any does",
    )
    parser.add_argument(
        "--tolerance",
        type=_tolerance,
        help="for --compare, as a share of a result's largest value (default: 1e-4; float16: 1e-2)",
    )
    parser.add_argument(
        "--profile",
        nargs="?",
        const="",
        type=_trace_path,
        metavar="TRACE.json",
        help="time each kernel of a warm run; with a file, also write a Chrome trace",
    )
    parser.set_defaults(run=run)


def _tolerance(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be a finite number, 0 or more")
    return float(text)


def _trace_path(text: str) -> str:
    # `--profile input.npy` must not overwrite the input.
    if text and not text.lower().endswith(".json"):
        raise argparse.ArgumentTypeError(f"{text!r} is no .json file. Put the inputs first")
    return text


def run(args: argparse.Namespace) -> int:
    session = ga.onnx.InferenceSession(args.model)
    names = [output.name for output in session.get_outputs()]
    if args.output is not None and not _is_archive(args.output) and len(names) > 1:
        raise FileError(f"the model has {len(names)} outputs. Write them to an .npz file.")
    feeds = load_feeds(session, args.inputs)
    results = session.run(None, feeds)
    arrays = _as_arrays(dict(zip(names, results)))
    if args.output is not None:
        _save(args.output, arrays)
    for name, array in arrays.items():
        print(f"{name if name.isprintable() else repr(name)}: {_summary(array)}")
    if args.profile is not None:
        # Until the host's allocator has pages to reuse, a readback is mostly page faults.
        for _ in range(_WARM_UPS):
            session.run(None, feeds)
        with profiling(ga.default_device()) as profile:
            session.run(None, feeds)
        print(profile.table())
        if args.profile:
            with replacing(args.profile) as file:
                file.write(json.dumps(profile.chrome_trace()).encode())
    if args.compare:
        from gpuact._onnx.compare import compare

        agrees, summary = compare(Path(args.model), feeds, results, args.tolerance)
        print(summary)
        return 0 if agrees else 1
    return 0


def _as_arrays(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """A sequence `y` becomes `y.0`, `y.1` and so on. An optional with no element is left out."""
    arrays: dict[str, Array] = {}
    for name, x in outputs.items():
        if isinstance(x, list):
            while any(f"{name}.{position}" in outputs for position in range(len(x))):
                name += "."
            arrays |= {f"{name}.{position}": each for position, each in enumerate(x)}
        elif x is not None:
            arrays[name] = x
    return arrays


def _storable(array: Array) -> Array:
    """An .npy file cannot name bfloat16 or its kin. float32 holds each of their values."""
    return array if array.dtype.isbuiltin != 2 else array.astype(np.float32)


def _summary(array: Array) -> str:
    text, values = f"{array.dtype} {array.shape}", _storable(array)
    form = ".6g" if values.dtype.kind == "f" else "d"
    return f"{text}, from {values.min():{form}} to {values.max():{form}}" if array.size else text


def _is_archive(path: str) -> bool:
    return path.lower().endswith(".npz")


def _save(path: str, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as file:
        if not _is_archive(path):
            if len(arrays) != 1:
                raise FileError(f"the model gave {len(arrays)} arrays. Write them to an .npz file.")
            np.save(file, _storable(*arrays.values()))
            return
        with zipfile.ZipFile(file, "w") as archive:
            for position, (name, array) in enumerate(arrays.items()):
                key = name if _PLAIN_NAME.fullmatch(name) else f"output {position}"
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, _storable(array))
