"""The results as Markdown tables and as a chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.engines import GPU_KERNELS, ON_THE_CPU, OURS, PEERS
from benchmarks.timing import Target
from benchmarks.workloads import WORKLOADS

Times = Mapping[str, Mapping[str, Mapping[str, Any]]]
_COLOURS = dict(
    zip((OURS, GPU_KERNELS, *PEERS), ("#d9480f", "#ffa94d", "#1971c2", "#2f9e44", "#7048e8"))
)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.001 else 2}f}"


def speed_up(gain: float, goal: float) -> str:
    return f"{gain:.1f}×" + ("" if gain >= goal else f", short of {goal:g}×")


def peers_table(times: Times, ours: str, family: str) -> str:
    rows = []
    for workload in (workload for workload in WORKLOADS if workload.name in times):
        taken = {engine: row["seconds"] for engine, row in times[workload.name].items()}
        goals = workload.goals if family == "software" else (workload.goal_of_gpu_kernels, 0, 0)
        cells = [workload.name, f"**{ms(taken[ours])}**"]
        for peer, goal in zip(PEERS, goals):
            if peer not in taken:
                cells.append("does not convert")
                continue
            cells.append(f"{ms(taken[peer])} ({speed_up(taken[peer] / taken[ours], goal)})")
        rows.append([*cells, ms(taken[ON_THE_CPU])])
    return table(["Milliseconds", f"{OURS}, `{family}` kernels", *PEERS, ON_THE_CPU], rows)


def targets_table(targets: Sequence[Target]) -> str:
    rows = [
        [
            target.name,
            f"{target.value:.2f}{target.unit}{'' if target.met else ' (missed)'}",
            f"{'≤' if target.at_most else '≥'} {target.bound:g}{target.unit}",
            target.detail,
        ]
        for target in targets
    ]
    return table(["Measure", "Result", "Goal", "From"], rows)


def draw(times: Times, adapter: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.6), dpi=100, layout="constrained")
    for axes, (name, rows) in zip(figure.subplots(2, 4, sharey=True).flat, times.items()):
        engines = [x for x in (OURS, GPU_KERNELS) if x in rows] + [*PEERS, ON_THE_CPU]
        taken = [rows[engine]["seconds"] if engine in rows else 0 for engine in engines]
        bars = axes.barh(engines, taken, color=[_COLOURS.get(e, "#adb5bd") for e in engines])
        axes.bar_label(bars, [ms(time) if time else "n/a" for time in taken], padding=3, size=9)
        axes.set(xlim=(0, 1.35 * max(taken)), ylim=(len(engines) - 0.4, -0.6), xticks=[])
        axes.set_title(name, size=10, loc="left")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"Milliseconds, NumPy in and out, on {adapter}", size=11)
    figure.savefig(path)
