"""Times a workload on every engine. Each engine has a process of its own, and they take turns."""

import multiprocessing
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import ENGINES, GPU_KERNELS, ON_THE_CPU, OURS, PEERS, Loaded
from benchmarks.timing import one_turn, take_turns
from benchmarks.workloads import Files, Workload

ROUNDS = 9
# Of the largest output. Peers approximate some activations, so this only shows like work.
_PEER_TOLERANCE, _OUR_TOLERANCE = 1e-2, 1e-4

_loaded: Loaded


def _load(engine: str, files: Files, tries: int) -> tuple[Any, dict[str, Any]]:
    """In the engine's process: keep its fastest settings, and give its result and its account."""
    global _loaded
    trials = []
    for settings in ENGINES[engine].settings:
        _loaded = ENGINES[engine].load(files, **settings)
        # tinygrad's JIT replays from the third call on.
        for _ in range(tries):
            result = np.array(_loaded.run())
        trials.append((min(_turn() for _ in range(tries)), settings, _loaded, result))
    _, settings, _loaded, result = min(trials, key=lambda trial: trial[0])
    return result, {
        "settings": settings,
        "drivers": vulkan_drivers(),
        **_loaded.placement()._asdict(),
    }


def _turn() -> float:
    return one_turn(_loaded.run)


def vulkan_drivers() -> list[str]:
    """The drivers that this process has loaded, where the system tells."""
    maps = Path("/proc/self/maps")
    pattern = r"\S*(?:libvulkan_|vk_swiftshader|nvidia-glcore)\S*"
    return sorted(set(re.findall(pattern, maps.read_text()))) if maps.exists() else []


def run_in_turns(
    files: Files, names: Sequence[str], rounds: int, tries: int
) -> dict[str, dict[str, Any]]:
    """For each engine: its median seconds, its error, and where it ran.

    Each setting of an engine is warmed up, and then timed, `tries` times.
    """
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        loaded = {name: workers[name].submit(_load, name, files, tries).result() for name in names}
        timers = {
            name: partial(lambda w: w.submit(_turn).result(), workers[name]) for name in names
        }
        times = take_turns(timers, rounds)
    truth = loaded[ON_THE_CPU][0].ravel()
    return {
        name: {"seconds": times[name], "error": _error(result.ravel(), truth), **account}
        for name, (result, account) in loaded.items()
    }


def _error(result: Any, truth: Any) -> float:
    """As a share of the largest output. It is 1 for a result of the wrong size."""
    if result.size != truth.size:
        return 1.0
    return float(np.abs(result - truth).max() / np.abs(truth).max())


def require_our_adapter(rows: dict[str, dict[str, Any]], work: str) -> None:
    for name in rows.keys() & PEERS:
        row = rows[name]
        if row["drivers"] != rows[OURS]["drivers"] or row["on_adapter"] <= row["on_cpu"]:
            raise RuntimeError(f"{name} did not run {work} on our adapter: {row}")


def measure(workload: Workload, family: str) -> dict[str, dict[str, Any]]:
    files = workload.prepare()
    is_left_out = {"ncnn": not files.ncnn, GPU_KERNELS: family == "gpu"}
    names = [name for name in ENGINES if not is_left_out.get(name)]
    rows = run_in_turns(files, names, ROUNDS, tries=3)
    for name, row in rows.items():
        if not row["error"] <= (_OUR_TOLERANCE if name in (OURS, GPU_KERNELS) else _PEER_TOLERANCE):
            raise RuntimeError(f"{name} is off by {row['error']:.1e} on {workload.name}.")
    require_our_adapter(rows, workload.name)
    return rows
