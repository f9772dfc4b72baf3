"""Runs the language benchmarks, and compares their results with their goals."""

import statistics
from typing import Any, NamedTuple

import numpy as np

import gpuact as ga
from benchmarks import report
from benchmarks.language import memory, speed
from benchmarks.language.jobs import (
    EXPORTS,
    FAMILIES,
    LAYERS,
    ON_THE_CPU,
    VULKAN,
    WEBGPU,
    Export,
    Job,
    ours,
)
from benchmarks.language.worker import COMPARED_TOKENS
from benchmarks.timing import Target, seconds

# Each row has a field of `ga.stats()`, its name in the table, a divisor for its count per token,
# and the most that the result should be.
_COUNTS = (
    ("dispatches", "dispatches a layer", LAYERS, 10),
    ("readbacks", "readbacks a token", 1, 1),
    ("buffers_created", "new buffers a token", 1, 0),
    ("pipelines_compiled", "new pipelines a token", 1, 0),
)


class Results(NamedTuple):
    # By the export's name.
    measured: dict[str, speed.Measured]
    copy_bytes_a_second: float
    targets: list[Target]

    def as_json(self) -> dict[str, Any]:
        exports = {name: each._asdict() for name, each in self.measured.items()}
        return {"exports": exports, "copy_bytes_a_second": self.copy_bytes_a_second}


def _copy_bandwidth() -> float:
    """Returns the bytes read plus written per second, in a copy too large for the caches."""
    x = ga.tensor(np.ones(2**25, np.float32))

    def copy() -> None:
        for _ in range(4):
            x.clone()
        ga.synchronize()

    copy()
    return 4 * 2 * 2**27 / statistics.median(seconds(copy) for _ in range(5))


def _token_targets(export: Export, measured: speed.Measured) -> list[Target]:
    """Returns targets for the counts per token, and for agreement with the reference tokens.

    Each target reports the worse of the two kernel families. The dispatches per layer include a
    share of the output layer's.
    """
    targets = []
    for field, name, divisor, bound in _COUNTS:
        each = {family: measured.counts_for_a_token[family][field] / divisor for family in FAMILIES}
        detail = ", ".join(f"{family} kernels {count:.3g}" for family, count in each.items())
        worst = max(each.values())
        targets.append(Target(f"{export.name}, {name}", worst, bound, True, detail, worst, ""))
    agreeing = min(measured.agreeing[ours(family)] for family in FAMILIES)
    detail = "; ".join(f"{engine} {count}" for engine, count in measured.agreeing.items())
    name = f"{export.name}, greedy tokens that are ONNX Runtime CPU's"
    return [*targets, Target(name, agreeing, COMPARED_TOKENS, False, detail, 0, "")]


def measure() -> Results:
    measured, targets = {}, []
    for export in EXPORTS:
        measured[export.name] = speed.measure(export)
        targets += _token_targets(export, measured[export.name]) + memory.peaks(export)
    targets += [memory.attention_growth(family) for family in FAMILIES]
    return Results(measured, _copy_bandwidth(), targets)


def _speed_row(job: Job, speeds: dict[str, float], family: str) -> list[str]:
    cells = [job.name]
    for each in FAMILIES:
        cells.append(("**{:,.1f}**" if each == family else "{:,.1f}").format(speeds[ours(each)]))
    for peer in (WEBGPU, VULKAN, ON_THE_CPU):
        if peer not in speeds:
            cells.append("missing" if peer == WEBGPU or job.llama_bench else "")
        elif peer in job.goals:
            gain, goal = speeds[ours(family)] / speeds[peer], job.goals[peer]
            verdict = "goal" if gain >= goal else "short of"
            cells.append(f"{speeds[peer]:,.1f} ({gain:.1f}×, {verdict} {goal:g}×)")
        else:
            cells.append(f"{speeds[peer]:,.1f}")
    return cells


def tables(results: Results, family: str) -> str:
    """Returns Markdown tables. Their speed-ups and bandwidths are for the kernels of `family`."""
    speeds, bandwidths = [], []
    missing: dict[str, str] = {}
    for export in EXPORTS:
        measured = results.measured[export.name]
        by_job = measured.tokens_a_second
        speeds += [_speed_row(job, by_job[job.name], family) for job in export.jobs]
        read = export.bytes_a_token * by_job[export.jobs[0].name][ours(family)]
        copied = results.copy_bytes_a_second
        bandwidths.append(
            [export.name, f"{read / 1e9:.1f}", f"{copied / 1e9:.1f}", f"{read / copied:.0%}"]
        )
        missing |= measured.missing
    engines = [*map(ours, FAMILIES), WEBGPU, VULKAN, ON_THE_CPU]
    parts = [
        report.table(["Tokens a second, SmolLM2-135M", *engines], speeds),
        *(f"{peer} is missing: {reason.strip()}" for peer, reason in missing.items()),
        report.table(["GB/s", "Weights read in decode", "A copy", "Share"], bandwidths),
    ]
    return "\n\n".join(parts)
