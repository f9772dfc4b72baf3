"""`gpuact report`: checks and times an adapter for a bug report, without personal details."""

from __future__ import annotations

import argparse
import json
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, TypeAlias

import gpuact as ga
from gpuact._check import rates, report, samples
from gpuact._check.anonymous import anonymous
from gpuact._check.cases import Case, cases_for
from gpuact._check.inputs import float32_samples
from gpuact._check.sweep import sweep
from gpuact._cli import bench, check
from gpuact._cli.files import replacing
from gpuact._cli.outputs import check_output
from gpuact._cli.progress import with_progress_bar
from gpuact._cli.terminal import say
from gpuact._core.dtypes import Array
from gpuact._core.interrupts import raise_if_interrupted, remembering_interrupts
from gpuact._engine.race import Entrant, Schedule
from gpuact._engine.winners import Winners
from gpuact._runtime.stopwatch import Stopwatch

_EXAMPLES = """example:
  gpuact report -o report.json

The exit status is 1 if any part fails. The file is still written.
GPUACT_ADAPTER picks the adapter."""

# The version of the JSON file's structure.
_FORMAT = 1
# JSON is plain text and valid YAML, so all of these extensions suit it.
_EXTENSIONS = (".json", ".txt", ".yaml", ".yml")
_ACTIVATIONS = ("relu", "gelu", "chain")
_WIDTH = 30

# The results of one part of the report. A part that did not finish has an "error" key, and a part
# that checks something has a "passed" key.
Record: TypeAlias = dict[str, Any]


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "report",
        help="check and time this adapter, for a bug report",
        description="Check the accuracy and every kernel on this adapter, and measure its speed.\n"
        "It takes a few minutes. Nothing is downloaded or sent, and the file holds no user name,\n"
        "host name or path.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the JSON to write")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    check_output("-o", args.output, _EXTENSIONS)
    with replacing(args.output) as file, remembering_interrupts():
        start, found = time.monotonic(), _gather()
        failures = list(_failures(found))
        head = {"format": _FORMAT, "passed": not failures, "failures": failures}
        head["seconds"] = round(time.monotonic() - start)
        file.write(json.dumps(head | found, indent=1, allow_nan=False).encode() + b"\n")
    verdict = f"FAILED: {'; '.join(failures)}" if failures else "Every check passed"
    say(f"\n{verdict}. Wrote {args.output}.")
    return 1 if failures else 0


def _gather() -> Record:
    """Runs every section. Each is printed when it is done, in case the driver crashes later."""
    found: Record = {"versions": _versions(), "adapter": _attempt(_adapter)}
    say(", ".join(f"{name} {version}" for name, version in found["versions"].items()))
    if "error" in found["adapter"]:
        say(found["adapter"]["error"])
        return found
    say(_adapter_summary(found["adapter"]))

    x = float32_samples(check.SAMPLES)
    cases = {str(case): partial(_accuracy, case, x) for case in cases_for()}
    found["accuracy"] = _section("Accuracy of the activations, against float64", cases)
    say(_accuracy_summary(found["accuracy"]))

    scale = 1 if found["adapter"]["software"] else samples.GPU_SCALE
    work = {name: partial(_variants, sample) for name, sample in samples.samples(scale).items()}
    found["variants"] = _section("Every variant of each kernel, against the default", work)
    say(_variants_summary(found["variants"]))

    speeds = {name: partial(_rate, name) for name in rates.RATES}
    speeds |= {name: partial(_activation_rate, name) for name in _ACTIVATIONS}
    found["rates"] = _section("Speed", {**speeds, "dispatch": _dispatch})
    say(_rates_summary(found["rates"]))
    return found


def _section(title: str, parts: Mapping[str, Callable[[], Record]]) -> dict[str, Record]:
    say(f"\n{title}")
    with closing(with_progress_bar(parts.items(), len(parts))) as progress:
        return {name: _attempt(part) for name, part in progress}


def _attempt(part: Callable[[], Record]) -> Record:
    """Runs one part, and records its error if it fails.

    Each part looks up the default device itself, so it gets a new device if the last one was lost.
    """
    raise_if_interrupted()
    try:
        return part()
    except Exception as error:
        return {"error": anonymous(f"{type(error).__name__}: {error}")}


def _failures(found: Record) -> Iterator[str]:
    if "error" in found["adapter"]:
        yield "adapter"
    for section in ("accuracy", "variants", "rates"):
        for name, record in found.get(section, {}).items():
            if "error" in record or not record.get("passed", True):
                yield f"{section}: {name}"


def _versions() -> Record:
    from importlib.metadata import PackageNotFoundError, version

    found = {"gpuact": ga.__version__, "python": platform.python_version()}
    for package in ("wgpu", "numpy", "jinja2"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = "unknown"
    return found | {"system": f"{platform.system()} {platform.release()} {platform.machine()}"}


def _adapter() -> Record:
    device = ga.default_device()
    adapter = device._adapter
    return {
        "name": device.name,
        "backend": device.backend,
        "software": device.is_software,
        "driver": str(adapter.info["description"]),
        "info": dict(adapter.info),
        "features": sorted(adapter.features),
        "limits": dict(adapter.limits),
        "capabilities": device._capabilities_for_float16()._asdict(),
        "tuned_kernels": len(Winners(device)),
        "others": [str(other) for other in ga.devices() if other._adapter is not adapter],
    }


def _accuracy(case: Case, x: Array) -> Record:
    return report.record(sweep(case, x))


def _variants(sample: samples.Sample) -> Record:
    device = ga.default_device()
    schedule = Schedule(device, [sample.call(device)], least_variants=1)
    stopwatch = Stopwatch(device)
    outcomes = list(schedule.outcomes(stopwatch, has_final=False))
    return {
        "passed": not any(x.fault for outcome in outcomes for x in outcome.entrants),
        "clock": _clock(stopwatch),
        "kernels": [
            {"ops": group.label, "key": key, "variants": [_entry(x) for x in entrants]}
            for key, group, entrants, _ in outcomes
        ],
    }


def _entry(entrant: Entrant) -> Record:
    name = repr(entrant.variant)
    if entrant.fault:
        return {"variant": name, "error": anonymous(entrant.fault)}
    return {"variant": name, "seconds": entrant.seconds, "timings": len(entrant.times)}


def _rate(name: str) -> Record:
    device = ga.default_device()
    stopwatch = Stopwatch(device)
    return rates.measure(name, device, stopwatch) | {"clock": _clock(stopwatch)}


def _clock(stopwatch: Stopwatch) -> str:
    return "device" if stopwatch.uses_timestamps else "host"


def _activation_rate(name: str) -> Record:
    size = bench.default_size(ga.default_device())
    work = bench.work_named([name])
    del work["copy"]
    (row,) = bench.bandwidths(work, size, "float32")
    about = {"size": f"{4 * size:,} bytes", "rate": row["gb_per_second"], "unit": "GB/s"}
    return about | {"of_copy": row["of_copy"], "clock": "host"}


def _dispatch() -> Record:
    rate = bench.dispatch_seconds() * 1e6
    return {"size": "Python included", "rate": rate, "unit": "us", "clock": "host"}


def _adapter_summary(adapter: Record) -> str:
    kind = "software adapter" if adapter["software"] else adapter["info"]["adapter_type"]
    notable = [x for x in ("shader-f16", "subgroup", "timestamp-query") if x in adapter["features"]]
    others = f"{len(adapter['features']) - len(notable)} others"
    return (
        f"Adapter: {adapter['name']} ({adapter['backend']}, {kind})\n"
        f"Driver: {adapter['driver'] or 'not given'}\n"
        f"Features: {', '.join([*notable, others])}\n"
        f"Kernels: the {adapter['capabilities']['family']} family, {adapter['tuned_kernels']} tuned"
    )


def _accuracy_summary(records: Mapping[str, Record]) -> str:
    held = sum(record.get("passed", False) for record in records.values())
    lines = [f"  The guarantee holds in {held} of {len(records)} cases."]
    lines += [
        _failed(name, record.get("error", "`gpuact check` shows where."))
        for name, record in records.items()
        if not record.get("passed")
    ]
    return "\n".join(lines)


def _variants_summary(records: Mapping[str, Record]) -> str:
    lines = [f"  {'':{_WIDTH}}{'variants':>9}{'default ms':>12}{'fastest ms':>12}"]
    for name, record in records.items():
        if "error" in record:
            lines.append(_failed(name, record["error"]))
            continue
        every = [x for kernel in record["kernels"] for x in kernel["variants"]]
        timed = [[x["seconds"] for x in k["variants"] if "seconds" in x] for k in record["kernels"]]
        default, fastest = sum(x[0] for x in timed if x), sum(min(x) for x in timed if x)
        lines.append(f"  {name:{_WIDTH}}{len(every):9}{default * 1e3:12.3f}{fastest * 1e3:12.3f}")
        lines += [_failed(x["variant"], x["error"]) for x in every if "error" in x]
    return "\n".join(lines)


def _rates_summary(records: Mapping[str, Record]) -> str:
    return "\n".join(
        _failed(name, x["error"])
        if "error" in x
        else f"  {name:{_WIDTH}}{x['rate']:9,.2f} {x['unit']:9}{x['size']}"
        for name, x in records.items()
    )


def _failed(name: str, why: str) -> str:
    return f"  FAILED: {name}: {' '.join(why.split())[:200]}"
