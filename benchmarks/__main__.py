"""Runs the benchmarks, prints their tables, and writes bench.json and bench.png."""

import argparse
import json
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import gpuact as ga
from benchmarks import against, arrays, coverage, footprint, overhead, peers, report, training
from benchmarks.engines import ENGINES, GPU_KERNELS, OURS
from benchmarks.language import section as language
from benchmarks.workloads import WORKLOADS

_SECTIONS = ("overhead", "peers", "footprint", "coverage", "language", "arrays", "training")
# --against skips these sections, because they need operators that older commits lack.
_NOT_COMPARED = {"coverage", "language", "arrays", "training"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=_SECTIONS, action="append", help="run just this section")
    parser.add_argument("--work", default="", help="time peers only on work with this in its name")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the results")
    parser.add_argument("--against", metavar="COMMIT", help="compare with it, and not with peers")
    args = parser.parse_args()
    # Use an empty cache, so that this machine's tuning results do not replace the default kernels.
    cache = tempfile.TemporaryDirectory()
    os.environ["GPUACT_CACHE_DIR"] = cache.name
    sections, device = args.only or _SECTIONS, ga.default_device()
    family = device._stream.capabilities.family
    if args.against:
        if _NOT_COMPARED.intersection(args.only or ()):
            parser.error(f"--against does not cover {', '.join(sorted(_NOT_COMPARED))}")
        sections = [section for section in sections if section not in _NOT_COMPARED]
        print(f"{device}, {family} kernels")
        print(against.table(args.against, sections, args.work))
        return
    targets = [measure() for measure in overhead.MEASURES] if "overhead" in sections else []
    times = {}
    for workload in WORKLOADS:
        if "peers" in sections and args.work.lower() in workload.name.lower():
            print(f"Timing {workload.name}", file=sys.stderr)
            times[workload.name] = peers.measure(workload, family)
    targets += [measure() for measure in footprint.MEASURES] if "footprint" in sections else []
    covered = coverage.measure(args.work) if "coverage" in sections else {}
    targets += [measure() for measure in coverage.MEASURES] if "coverage" in sections else []
    targets += [measure() for measure in arrays.MEASURES] if "arrays" in sections else []
    targets += [measure() for measure in training.MEASURES] if "training" in sections else []
    decoding = language.measure() if "language" in sections else None
    targets += decoding.targets if decoding else []
    timed = {engine for rows in (*times.values(), *covered.values()) for engine in rows}
    packages = [name for engine in ENGINES if engine in timed for name in ENGINES[engine].packages]
    results = {
        "adapter": str(device),
        "kernels": family,
        "driver": device.wgpu.adapter.info["description"],
        "versions": {name: version(name) for name in packages},
        "times": times,
        "coverage": covered,
        "language": decoding.as_json() if decoding else None,
        "targets": [target._asdict() | {"met": target.met} for target in targets],
    }
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "bench.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"{device}, {results['driver']}, {family} kernels")
    if times:
        report.draw(times, str(device), args.out / "bench.png")
        print(f"\n{report.peers_table(times, OURS, family)}")
    if times and family != "gpu":
        print(f"\n{report.peers_table(times, GPU_KERNELS, 'gpu')}")
    if covered:
        print(f"\n{coverage.table(covered)}")
    if decoding:
        print(f"\n{language.tables(decoding, family)}")
    if targets:
        print(f"\n{report.targets_table(targets)}")


if __name__ == "__main__":
    main()
